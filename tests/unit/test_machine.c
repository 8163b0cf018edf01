/* Cores, limits and the resident set, read from made-up /proc and /sys trees and from the real ones. */
#include <stdlib.h>
#include <string.h>

#include "base/machine.h"
#include "base/util.h"
#include "daemon/util/system.h"
#include "tests/support/support.h"

#define RAM_BYTES (1000 * MIB)

static void put(const char *root, const char *name, const char *text)
{
    const char *path = support_format("%s/%s", root, name);
    assert_int_equal(support_run("mkdir -p \"$(dirname '%s')\"", path).status, 0);
    support_write_file(path, text, strlen(text));
}

static const char *new_root(const char *name, const char *cgroups)
{
    const char *root = support_scratch(name);
    put(root, "proc/meminfo", "MemTotal:        1024000 kB\nMemFree:          12345 kB\n");
    put(root, "proc/self/cgroup", cgroups);
    return root;
}

static uint32_t count_cores(const char *root, unsigned mask)
{
    cpu_set_t allowed;
    CPU_ZERO(&allowed);
    for (size_t cpu = 0; cpu < 32; cpu++)
        if (mask >> cpu & 1)
            CPU_SET(cpu, &allowed);
    return machine_count_cores(root, &allowed);
}

static void hardware_threads_of_a_core_count_once(void **state)
{
    (void)state;
    const char *root = new_root("threads", "0::/\n");
    static const char *const siblings[] = { "0,2\n", "1,3\n", "0,2\n", "1,3\n", "4-5\n", "4-5\n" };
    for (size_t cpu = 0; cpu < COUNT_OF(siblings); cpu++)
        put(root, support_format("sys/devices/system/cpu/cpu%zu/topology/thread_siblings_list", cpu),
            siblings[cpu]);
    assert_int_equal(count_cores(root, 0x3f), 3);
    assert_int_equal(count_cores(root, 0x05), 1);
    assert_int_equal(count_cores(root, 0x2c), 3);
    assert_int_equal(count_cores(root, 0xc1), 3); /* 6 and 7 have no topology, so each is a core */
}

static const char *new_board(const char *name, const int *capacities, size_t n_cores)
{
    const char *root = new_root(name, "0::/\n");
    for (size_t cpu = 0; cpu < n_cores; cpu++)
        put(root, support_format("sys/devices/system/cpu/cpu%zu/cpu_capacity", cpu),
            support_format("%d\n", capacities[cpu]));
    return root;
}

static void little_cores_count_only_where_they_outnumber_the_big(void **state)
{
    (void)state;
    const char *rk3588 = new_board("rk3588", (int[]){ 414, 414, 414, 414, 1024, 1024, 1002, 1002 }, 8);
    assert_int_equal(count_cores(rk3588, 0xff), 4);
    assert_int_equal(count_cores(rk3588, 0x0f), 4);  /* the little ones alone */
    assert_int_equal(count_cores(rk3588, 0x3f), 6);  /* two big ones, as on an RK3399 */
    assert_int_equal(count_cores(rk3588, 0x1f0), 5); /* the last has no capacity */
    assert_int_equal(count_cores(new_board("three", (int[]){ 380, 380, 870, 870, 870, 1024 }, 6), 0x3f), 4);
}

static void version_2_takes_the_lowest_ancestor(void **state)
{
    (void)state;
    const char *root = new_root("v2", "0::/plant.slice/slmd.service\n");
    put(root, "sys/fs/cgroup/plant.slice/slmd.service/memory.max", "max\n");
    put(root, "sys/fs/cgroup/plant.slice/slmd.service/cpu.max", "max 100000\n");
    put(root, "sys/fs/cgroup/other.slice/memory.max", "4096\n");
    assert_int_equal(machine_memory_limit(root), RAM_BYTES * 85 / 100);
    assert_int_equal(count_cores(root, 0xff), 8);

    put(root, "sys/fs/cgroup/plant.slice/memory.max", "943718400\n");
    put(root, "sys/fs/cgroup/plant.slice/cpu.max", "350000 100000\n");
    assert_int_equal(machine_memory_limit(root), 900 * MIB);
    assert_int_equal(count_cores(root, 0xff), 3);
    assert_int_equal(count_cores(root, 0x03), 2);

    put(root, "sys/fs/cgroup/plant.slice/slmd.service/memory.max", "104857600\n");
    put(root, "sys/fs/cgroup/plant.slice/slmd.service/cpu.max", "20000 100000\n");
    assert_int_equal(machine_memory_limit(root), 100 * MIB);
    assert_int_equal(count_cores(root, 0xff), 1);
    put(root, "sys/fs/cgroup/plant.slice/memory.high", "52428800\n");
    assert_int_equal(machine_memory_limit(root), 50 * MIB);
}

static void the_temperature_is_the_processors(void **state)
{
    (void)state;
    const char *root = support_scratch("thermal");
    static const char *const zones[][2] = { { "acpitz\n", "27800\n" },
                                            { "iwlwifi_1\n", "90000\n" },
                                            { "x86_pkg_temp\n", "61500\n" },
                                            { "cpu1-thermal\n", "58000\n" } };
    double celsius;
    assert_false(system_temperature(root, &celsius));
    for (size_t i = 0; i < COUNT_OF(zones); i++) {
        put(root, support_format("thermal_zone%zu/type", i), zones[i][0]);
        put(root, support_format("thermal_zone%zu/temp", i), zones[i][1]);
        assert_true(system_temperature(root, &celsius));
        assert_true(celsius == (i < 2 ? 27.8 : 61.5));
    }
}

static void version_1_is_found_from_inside_a_container(void **state)
{
    (void)state;
    const char *root =
        new_root("v1", "5:cpuset:/docker/a\n4:memory:/docker/a\n3:cpu,cpuacct:/docker/a\n0::/\n");
    put(root, "sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
    put(root, "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
    put(root, "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "50000\n");
    assert_int_equal(machine_memory_limit(root), RAM_BYTES * 85 / 100);
    assert_int_equal(count_cores(root, 0xff), 8);

    put(root, "sys/fs/cgroup/memory/memory.limit_in_bytes", "268435456\n");
    put(root, "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "100000\n");
    assert_int_equal(machine_memory_limit(root), 256 * MIB);
    assert_int_equal(count_cores(root, 0xff), 2);
}

static void missing_and_garbled_files_mean_no_limit(void **state)
{
    (void)state;
    const char *root = new_root("garbled", "nonsense\n::\n0::/\n");
    put(root, "sys/fs/cgroup/cpu.max", "100000 0\n");
    assert_int_equal(count_cores(root, 0x0f), 4);
    assert_int_equal(machine_memory_limit(root), RAM_BYTES * 85 / 100);
    assert_true(machine_memory_limit(support_scratch("absent")) > 16 * MIB);
}

static void the_resident_set_is_read(void **state)
{
    (void)state;
    const char *root = new_root("rss", "");
    put(root, "proc/self/status",
        "Name:\tslmd\nVmPeak:\t 9000 kB\nVmHWM:\t    3072 kB\nVmRSS:\t    2048 kB\n");
    uint64_t rss_bytes, peak_bytes;
    machine_read_rss(root, &rss_bytes, &peak_bytes);
    assert_int_equal(rss_bytes, 2 * MIB);
    assert_int_equal(peak_bytes, 3 * MIB);

    machine_read_rss("", &rss_bytes, &peak_bytes);
    assert_in_range(rss_bytes, 100 * KIB, peak_bytes);
    assert_in_range(machine_cores(), 1, strtoul(support_run("env -u OMP_NUM_THREADS nproc").out, NULL, 10));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(hardware_threads_of_a_core_count_once),
        cmocka_unit_test(little_cores_count_only_where_they_outnumber_the_big),
        cmocka_unit_test(version_2_takes_the_lowest_ancestor),
        cmocka_unit_test(the_temperature_is_the_processors),
        cmocka_unit_test(version_1_is_found_from_inside_a_container),
        cmocka_unit_test(missing_and_garbled_files_mean_no_limit),
        cmocka_unit_test(the_resident_set_is_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
