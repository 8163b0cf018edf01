/* tokenizer.json and the files around it, combined as transformers does when it loads a tokenizer. */
#ifndef SLMCTL_CONVERT_TOKENIZER_FILES_H
#define SLMCTL_CONVERT_TOKENIZER_FILES_H

#include "tools/slmctl/convert/checkpoint.h"

#define TOKENIZER_TEMPLATE "chat_template.jinja"
#define TOKENIZER_TOOL_TEMPLATE "additional_chat_templates/tool_use.jinja"
#define TOKENIZER_SPECIAL_TOKENS "special_tokens_map.json"
#define TOKENIZER_ADDED_TOKENS "added_tokens.json"

struct tokenizer_files {
    json_t *tokenizer; /* tokenizer.json, whose added_tokens have gained those that only the others name */
    json_t *settings;  /* tokenizer_config.json; never NULL */
    json_t *template, *tool_template; /* strings, or NULL; the second is for chats with tools */
};

/* Fills a zeroed struct, which is to be closed whatever the outcome. */
int tokenizer_files_read(struct tokenizer_files *files, const struct checkpoint *checkpoint,
                         struct error *err);
void tokenizer_files_close(struct tokenizer_files *files);
/* The text of a setting such as "eos_token"; "" if there is none. */
const char *tokenizer_files_token(const struct tokenizer_files *files, const char *key);
/* The post-processor's entry for the token that it puts before a text, or NULL. */
const json_t *tokenizer_files_leading(const struct tokenizer_files *files);

#endif
