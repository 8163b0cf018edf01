/* A model's own chat template: finding out what it does by trying it on sample chats, and running it. */
#ifndef SLM_TEXT_CHAT_TEMPLATE_H
#define SLM_TEXT_CHAT_TEMPLATE_H

#include "jinja/jinja.h"
#include "text/chat_format.h"

enum special_token { SPECIAL_BOS, SPECIAL_EOS, SPECIAL_PAD, SPECIAL_UNK, N_SPECIAL_TOKENS };

struct chat_template {
    /* The caller's to set. */
    int32_t special_ids[N_SPECIAL_TOKENS]; /* or -1 */
    bool needs_bos;                        /* the prompt starts with one, even if the template has none */

    struct jinja *jinja;             /* NULL if a built-in format does all that the template does */
    bool writes_chats, writes_tools; /* what no built-in format stands in for */
    bool takes_system, takes_tools, takes_calls;
    bool opens_thought[2];           /* without and with thinking, the prompt ends inside a thought */
    const struct call_syntax *calls; /* NULL if it takes tools, and has them called in an unknown way */
    int32_t reply_end_id;            /* the marker after a reply, or -1 */
};

/* Compares the template with `guess`, whose format may be NULL. To be closed after a failure too. */
int chat_template_open(struct chat_template *template, struct slice source, struct tokenizer *tokenizer,
                       const struct chat_input *guess, struct error *err);
void chat_template_close(struct chat_template *template);
/* Into an empty transcript. */
void chat_template_render(const struct chat_template *template, struct transcript *out,
                          const struct chat_input *in);

#endif
