/* What this process may use of the machine, and what it does use, from /proc and /sys. Those are looked for
 * under `root`, which is "" except in tests. */
#ifndef SLM_BASE_MACHINE_H
#define SLM_BASE_MACHINE_H

#include <sched.h>
#include <stdint.h>

/* Physical cores among `allowed`, and no more than the cgroup's CPU quota keeps busy; at least one. Little
 * cores count only if they outnumber the big ones. */
uint32_t machine_count_cores(const char *root, const cpu_set_t *allowed);
/* The same for this process's affinity mask. */
uint32_t machine_cores(void);
/* The lowest memory limit of the cgroup and its ancestors; UINT64_MAX or near it if they have none. */
uint64_t machine_cgroup_memory(const char *root);
/* That limit if it is below all RAM, else 85% of all RAM. */
uint64_t machine_memory_limit(const char *root);
/* The resident set, now and at its peak; 0 without /proc. */
void machine_read_rss(const char *root, uint64_t *rss_bytes, uint64_t *peak_rss_bytes);

#endif
