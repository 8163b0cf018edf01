/* What the daemon asks of the operating system, and tells systemd. */
#ifndef SLMD_UTIL_SYSTEM_H
#define SLMD_UTIL_SYSTEM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Opens /dev/null on each of the descriptors 0 to 2 that is closed, so that no file or socket takes its place
 * and receives what is printed. Call it before opening anything. */
void system_open_standard_descriptors(void);
/* Sends lines such as "READY=1" to the service manager, if there is one. */
void system_notify(const char *fmt, ...) __attribute__((format(printf, 1, 2)));
/* What `systemctl status` shows is made of these parts. Only the main thread sets them. */
enum status_part { PART_RELOAD, PART_LINK, N_STATUS_PARTS };
void system_set_status(enum status_part part, const char *fmt, ...) __attribute__((format(printf, 2, 3)));
/* When this program was started, on the clock of monotonic_ms. Call it first thing. */
double system_start_ms(void);
/* The wall clock, which anyone may set. */
int64_t system_unix_ms(void);
/* The time since the machine was booted, and a number that is new at every boot. */
int64_t system_boot_ms(void);
int64_t system_boot_id(void);
/* The CPU time that the calling thread has used. */
double system_thread_cpu_ms(void);
/* Sets malloc and thread stacks up for a resident set that can be planned. Before threads start. */
void system_tune_heap(void);
/* What is allocated; 0 where another allocator, such as a sanitizer's, has taken malloc's place. */
size_t system_heap_bytes(void);
/* The size of the program and its libraries, were every page of them resident. */
uint64_t system_code_bytes(void);
/* False if the board reports none. */
/* The hottest of the processor's zones in /sys/class/thermal or, if none is named so, the first zone. */
bool system_temperature(const char *directory, double *celsius);
uint64_t system_random(void);

#endif
