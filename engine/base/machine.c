/* Cores, memory limits and the resident set, as Linux reports them. */
#include "base/machine.h"

#include <fcntl.h>
#include <limits.h>
#include <omp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"

#define UNLIMITED UINT64_MAX
#define REPORT_BYTES 8192 /* holds /proc/self/status, /proc/self/cgroup or the start of /proc/meminfo */
#define RAM_PERCENT 85
#define LITTLE_PERCENT 60 /* of the fastest core's capacity; in-order Arm cores have 30 to 55 */

/* The start of a file, terminated; empty if it cannot be read. */
static void read_text(const char *directory, const char *name, char *text, size_t capacity)
{
    char path[PATH_MAX];
    text[0] = '\0';
    if (snprintf(path, sizeof path, "%s/%s", directory, name) >= (int)sizeof path)
        return;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    ssize_t n_bytes = read(fd, text, capacity - 1);
    text[n_bytes > 0 ? n_bytes : 0] = '\0';
    close(fd);
}

/* UNLIMITED for anything but digits, which covers the kernel's "max" and "-1". */
static uint64_t parse_number(const char *text)
{
    return text[0] >= '0' && text[0] <= '9' ? strtoull(text, NULL, 10) : UNLIMITED;
}

static uint64_t read_number(const char *directory, const char *name)
{
    char text[64];
    read_text(directory, name, text, sizeof text);
    return parse_number(text);
}

/* The value of a line such as "VmRSS:  1234 kB", in bytes; 0 if there is none. */
static uint64_t find_size(const char *report, const char *label)
{
    const char *line = strstr(report, label);
    return line ? strtoull(line + strlen(label), NULL, 10) * KIB : 0;
}

/* Reads one cgroup's own limit. */
typedef uint64_t limit_reader(const char *directory, bool is_v2);

/* Above memory.high the kernel takes the weights' pages away, and every token reads them from disk. */
static uint64_t read_memory_limit(const char *directory, bool is_v2)
{
    uint64_t max_bytes = read_number(directory, is_v2 ? "memory.max" : "memory.limit_in_bytes");
    uint64_t high_bytes = read_number(directory, "memory.high");
    return high_bytes < max_bytes ? high_bytes : max_bytes;
}

/* In whole cores, rounded down: a throttled thread holds up all the others. */
static uint64_t read_cpu_limit(const char *directory, bool is_v2)
{
    uint64_t quota_us, period_us;
    if (is_v2) {
        char text[64];
        read_text(directory, "cpu.max", text, sizeof text);
        const char *space = strchr(text, ' ');
        quota_us = parse_number(text);
        period_us = space ? parse_number(space + 1) : UNLIMITED;
    } else {
        quota_us = read_number(directory, "cpu.cfs_quota_us");
        period_us = read_number(directory, "cpu.cfs_period_us");
    }
    return quota_us == UNLIMITED || period_us == UNLIMITED || period_us == 0 ? UNLIMITED
                                                                             : quota_us / period_us;
}

static bool list_has(const char *list, const char *name)
{
    for (;; list++) {
        size_t n_bytes = strcspn(list, ",");
        if (n_bytes == strlen(name) && memcmp(list, name, n_bytes) == 0)
            return true;
        list += n_bytes;
        if (!*list)
            return false;
    }
}

/* The lowest limit from a cgroup up to its hierarchy's mount point. In a container the directories on the
 * way may not exist, and the mount point is then the container's own cgroup. */
static uint64_t lowest_of_ancestors(const char *root, const char *controllers, const char *path,
                                    limit_reader *read_limit)
{
    char directory[PATH_MAX];
    int n_bytes = snprintf(directory, sizeof directory, "%s/sys/fs/cgroup/%s%s", root, controllers, path);
    if (n_bytes >= (int)sizeof directory)
        return UNLIMITED;
    char *below_mount = directory + n_bytes - strlen(path);
    uint64_t lowest = UNLIMITED;
    for (;;) {
        uint64_t limit = read_limit(directory, controllers[0] == '\0');
        lowest = limit < lowest ? limit : lowest;
        char *slash = strrchr(below_mount, '/');
        if (!slash)
            return lowest;
        *slash = '\0';
    }
}

/* Lines of /proc/self/cgroup are "id:controllers:path", with no controllers for version 2. */
static uint64_t cgroup_limit(const char *root, const char *controller, limit_reader *read_limit)
{
    char report[REPORT_BYTES];
    read_text(root, "proc/self/cgroup", report, sizeof report);
    uint64_t lowest = UNLIMITED;
    for (char *rest = report; rest;) {
        char *path = strsep(&rest, "\n");
        strsep(&path, ":");
        const char *controllers = strsep(&path, ":");
        if (!path || (controllers[0] && !list_has(controllers, controller)))
            continue;
        uint64_t limit = lowest_of_ancestors(root, controllers, path, read_limit);
        lowest = limit < lowest ? limit : lowest;
    }
    return lowest;
}

/* A core goes by the number of its first hardware thread. */
static size_t core_of(const char *root, size_t cpu)
{
    char name[96];
    snprintf(name, sizeof name, "sys/devices/system/cpu/cpu%zu/topology/thread_siblings_list", cpu);
    uint64_t first = read_number(root, name);
    return first < CPU_SETSIZE ? first : cpu;
}

/* The scheduler's measure of a core's speed; 0 where all are alike. */
static uint64_t capacity_of(const char *root, size_t cpu)
{
    char name[96];
    snprintf(name, sizeof name, "sys/devices/system/cpu/cpu%zu/cpu_capacity", cpu);
    uint64_t capacity = read_number(root, name);
    return capacity <= UINT32_MAX ? capacity : 0;
}

/* A little core takes about four times as long for a unit of work. Beside as many big cores, they finish a
 * small matrix before it has finished its one unit. Where they outnumber the big cores, they add more
 * than that wait costs. Linux moves busy threads to the big cores by itself. */
static size_t count_useful(const char *root, const cpu_set_t *cores)
{
    uint64_t capacities[CPU_SETSIZE], highest = 0;
    size_t n_cores = 0, n_little = 0;
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, cores))
            capacities[n_cores++] = capacity_of(root, cpu);
    for (size_t i = 0; i < n_cores; i++)
        highest = max_size(highest, capacities[i]);
    for (size_t i = 0; i < n_cores; i++)
        n_little += capacities[i] > 0 && 100 * capacities[i] < LITTLE_PERCENT * highest;
    return 2 * n_little > n_cores ? n_cores : n_cores - n_little;
}

uint32_t machine_count_cores(const char *root, const cpu_set_t *allowed)
{
    cpu_set_t cores;
    CPU_ZERO(&cores);
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, allowed))
            CPU_SET(core_of(root, cpu), &cores);
    return max_size(1, min_size(count_useful(root, &cores), cgroup_limit(root, "cpu", read_cpu_limit)));
}

uint32_t machine_cores(void)
{
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return 1;
    /* With OMP_PROC_BIND, the runtime has narrowed this thread's mask to the first of its places. */
    for (int place = 0; place < omp_get_num_places(); place++) {
        int ids[CPU_SETSIZE], n_ids = omp_get_place_num_procs(place);
        if (n_ids > CPU_SETSIZE)
            continue;
        omp_get_place_proc_ids(place, ids);
        for (int i = 0; i < n_ids; i++)
            CPU_SET(ids[i], &allowed);
    }
    return machine_count_cores("", &allowed);
}

uint64_t machine_cgroup_memory(const char *root)
{
    return cgroup_limit(root, "memory", read_memory_limit);
}

uint64_t machine_memory_limit(const char *root)
{
    char report[REPORT_BYTES];
    read_text(root, "proc/meminfo", report, sizeof report);
    uint64_t ram_bytes = find_size(report, "MemTotal:");
    if (ram_bytes == 0) /* systemd's ProcSubset=pid hides the file */
        ram_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t limit_bytes = machine_cgroup_memory(root);
    return limit_bytes < ram_bytes ? limit_bytes : ram_bytes * RAM_PERCENT / 100;
}

void machine_read_rss(const char *root, uint64_t *rss_bytes, uint64_t *peak_rss_bytes)
{
    char report[REPORT_BYTES];
    read_text(root, "proc/self/status", report, sizeof report);
    *rss_bytes = find_size(report, "VmRSS:");
    *peak_rss_bytes = find_size(report, "VmHWM:");
}
