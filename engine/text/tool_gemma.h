/* Tools, past calls and results in the notation of Gemma 4 and FunctionGemma: no spaces, bare keys in
 * alphabetical order, and strings between markers with no escapes. */
#ifndef SLM_TEXT_TOOL_GEMMA_H
#define SLM_TEXT_TOOL_GEMMA_H

#include "base/message.h"
#include "text/call_syntax.h"
#include "text/transcript.h"

/* The markers in which the two families differ. */
struct gemma_markers {
    const struct call_syntax *calls;
    const char *open_tool, *close_tool, *open_result, *close_result;
};

void tool_gemma_declarations(struct transcript *out, const struct gemma_markers *markers,
                             const struct toolset *tools);
void tool_gemma_calls(struct transcript *out, const struct gemma_markers *markers,
                      const struct message *message);
void tool_gemma_result(struct transcript *out, const struct gemma_markers *markers, const char *name,
                       struct slice result);

#endif
