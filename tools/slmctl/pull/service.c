/* Hands a pulled model to the installed service. Trying out another model never displaces the one it has. */
#include "service.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fetch.h"

const char *service_directory(void)
{
    const char *directory = getenv("SLMD_STATE_DIR");
    return directory ? directory : SERVICE_DIRECTORY;
}

bool service_takes_models(void)
{
    return access(service_directory(), W_OK) == 0;
}

/* The path relative to the directory, or NULL if it lies elsewhere. */
static const char *name_inside(const char *path)
{
    size_t length = strlen(service_directory());
    bool inside = length && strncmp(path, service_directory(), length) == 0 && path[length] == '/';
    return inside ? path + length + 1 : NULL;
}

void service_prepare(const char *path)
{
    if (name_inside(path))
        umask(022); /* hardened systems give root 027 or 077 */
}

static bool is_same_file(const char *a, const char *b)
{
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

int service_offer(const char *path, struct error *err)
{
    char served[PATH_MAX];
    const char *name = name_inside(path);
    if (access(service_directory(), F_OK) != 0)
        return 0;
    if (fetch_path(served, err, "%s/model.gguf", service_directory()) != 0)
        return -1;
    if (!name) {
        if (access(served, F_OK) != 0)
            fputs("The service still has no model. To give it one, pull as root.\n", stderr);
    } else if (symlink(name, served) == 0) {
        fprintf(stderr, "%s now names this model. Next: systemctl start slmd\n", served);
    } else if (errno != EEXIST) {
        return error_set(err, ERR_IO, "cannot link %s to %s: %s", served, name, strerror(errno));
    } else if (!is_same_file(path, served)) {
        fprintf(stderr, "The service keeps its model. To switch: ln -sf %s %s && systemctl reload slmd\n",
                name, served);
    }
    return 0;
}
