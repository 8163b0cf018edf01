/* Making and freeing editions. */
#include "daemon/core/edition.h"

#include <stdlib.h>

int edition_load(struct edition **out, const char *path, const struct config *running, struct error *err)
{
    struct edition *edition = calloc(1, sizeof *edition);
    if (!edition)
        return error_set(err, ERR_MEMORY, "out of memory for the configuration");
    if (config_reload(&edition->config, path, running, err)) {
        edition_free(edition);
        return -1;
    }
    *out = edition;
    return 0;
}

void edition_free(struct edition *edition)
{
    while (edition) {
        struct edition *older = edition->older;
        translator_close(&edition->translator);
        config_free(&edition->config);
        free(edition);
        edition = older;
    }
}

struct edition *edition_find(struct edition *edition, const struct config *settings)
{
    while (&edition->config != settings)
        edition = edition->older;
    return edition;
}
