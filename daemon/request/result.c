/* Confidence, sources and calls, as the daemon and slmctl score report them. */
#include "daemon/request/result.h"

#include <math.h>
#include <stdio.h>

json_t *findings_confidence(const struct engine_confidence *confidences, size_t n_confidences)
{
    json_t *object = n_confidences > 0 ? json_object() : NULL;
    for (size_t i = 0; i < n_confidences; i++)
        json_object_set_new(object, confidences[i].pointer,
                            json_real(round(confidences[i].probability * 1e4) / 1e4));
    return object;
}

json_t *findings_sources(const struct passage *passages, size_t n_passages)
{
    json_t *list = n_passages > 0 ? json_array() : NULL;
    for (size_t i = 0; i < n_passages; i++) {
        json_t *source = json_pack("{ss}", "document", passages[i].document);
        if (passages[i].page > 0)
            json_object_set_new(source, "page", json_integer(passages[i].page));
        if (passages[i].section[0])
            json_object_set_new(source, "section", json_string(passages[i].section));
        json_object_set_new(source, "text", json_string(passages[i].text));
        json_array_append_new(list, source);
    }
    return list;
}

static size_t put(char *text, size_t at, const char *part)
{
    for (; *part; part++, at++) {
        if (text)
            text[at] = *part;
    }
    return at;
}

/* The arguments stay as they were written: a tree of them could be many times their size. */
size_t findings_write_calls(const struct engine_call *calls, size_t n_calls, char *text)
{
    size_t at = put(text, 0, "[");
    for (size_t i = 0; i < n_calls; i++) {
        char head[TOOL_MAX_NAME_BYTES + 96];
        snprintf(head, sizeof head,
                 "%s{\"id\": \"call_%zu\", \"name\": \"%s\", \"arguments\": ", i ? ", " : "", i,
                 calls[i].name);
        at = put(text, put(text, put(text, at, head), calls[i].arguments), "}");
    }
    return put(text, at, "]");
}
