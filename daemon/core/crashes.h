/* Finding an input that crashes the daemon, which the backlog, the broker or a client would bring back after
 * every restart. A file in the state directory lasts as long as the daemon runs, so finding it shows a crash;
 * unless the machine has booted since, as after a power cut. For an hour after a crash, the file tells which
 * inputs are in work. Those of the next crash are suspects, which run alone until they have once come to an
 * end. One that was alone at two crashes is barred, until a stop or a reboot. Any thread may call these. */
#ifndef SLMD_CORE_CRASHES_H
#define SLMD_CORE_CRASHES_H

#include "base/slice.h"
#include "engine.h"

/* Where an input can be in work. Each place belongs to one thread. */
enum {
    PLACE_INTAKE,
    PLACE_PREPARE,
    PLACE_FIRST_STREAM,
    N_PLACES = PLACE_FIRST_STREAM + ENGINE_MAX_PARALLEL + 1
};

/* NULL if there is no state directory to write to, which the other functions accept. */
struct crashes *crashes_open(const char *directory);
void crashes_close(struct crashes *crashes);

/* An input is known by its content, since it may come again under another id. `topic` may be NULL. The result
 * is 0, for which the other functions do nothing, unless the last run has crashed. */
uint64_t crashes_key(const struct crashes *crashes, const char *client, const char *topic,
                     struct slice payload, struct slice item);
bool crashes_is_suspect(const struct crashes *crashes, uint64_t key);
bool crashes_is_barred(const struct crashes *crashes, uint64_t key);
bool crashes_has_barred(const struct crashes *crashes);
void crashes_enter(struct crashes *crashes, size_t place, uint64_t key);
/* `has_ended`: no work on the input is left. */
void crashes_leave(struct crashes *crashes, size_t place, bool has_ended);

#endif
