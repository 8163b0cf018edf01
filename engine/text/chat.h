/* Chat formats: messages to the token ids of a prompt. Message text never becomes a marker. */
#ifndef SLM_TEXT_CHAT_H
#define SLM_TEXT_CHAT_H

#include "base/message.h"
#include "text/call_syntax.h"
#include "text/tokenizer.h"

#define CHAT_KEY_TEMPLATE "tokenizer.chat_template"
#define CHAT_KEY_TOOL_TEMPLATE CHAT_KEY_TEMPLATE ".tool_use"

/* How a reply is divided into thoughts and answer. */
struct chat_thinking {
    int32_t open_id, close_id; /* both -1 if the model does not reason */
    const char *label;         /* text right after open_id that is not part of the thought; may be "" */
    bool starts_open;          /* the prompt already ends inside a thought */
};

struct chat;

/* `name` is that of a built-in format, or NULL to follow the file's template. An unknown name, a template
 * that cannot be run and a format whose markers the vocabulary lacks fail with ERR_SETTING. Borrows
 * `tokenizer`, and tells it the marker that ends a reply; `file` may be closed afterwards. The texts of one
 * chat add up to at most the tokenizer's max_text_bytes. */
int chat_open(struct chat **out, const struct gguf *file, struct tokenizer *tokenizer, const char *name,
              struct error *err);
void chat_close(struct chat *chat);
/* For the memory plan. */
uint64_t chat_bytes(const struct chat *chat);
/* "template" if no built-in format writes the model's prompts. */
const char *chat_name(const struct chat *chat);
/* The names that chat_open takes, by index; NULL past the last. */
const char *chat_format_name(size_t index);

/* Whether a built-in format or a known way to call tools has this marker. */
bool chat_knows_marker(const char *text);

/* Appends the whole prompt, from the BOS to the opening of the assistant's turn. `tools` may be NULL; they
 * and the messages' calls have passed toolset_check. */
int chat_render(struct chat *chat, const struct message *messages, size_t n_messages,
                const struct toolset *tools, bool think, struct token_list *list, struct error *err);
struct chat_thinking chat_thinking(const struct chat *chat, bool think);
const struct call_syntax *chat_call_syntax(const struct chat *chat);

#endif
