/* Where in an answer a schema holds. A request's own schema covers all of it; a tool call is one value
 * between markers, which the model may be free to write or not. */
#ifndef SLM_SCHEMA_FRAME_H
#define SLM_SCHEMA_FRAME_H

#include <stdbool.h>
#include <stdint.h>

/* The constraint writes open_id, `before`, the value, `after` and close_id. */
struct schema_frame {
    int32_t open_id, close_id;  /* or -1 */
    const char *before, *after; /* static, of a few bytes; may be "" */
    /* The answer starts with the frame. Otherwise it is free text, in which open_id starts the frame, or
     * without one a brace that only whitespace precedes. */
    bool is_required;
    bool repeats; /* after the frame the model goes on, and may open another; otherwise the answer ends */
};

#endif
