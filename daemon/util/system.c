/* Readings from /proc and /sys, and systemd's notification protocol. */
#include "daemon/util/system.h"

#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <malloc.h>
#include <math.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/utf8.h"
#include "base/util.h"

/* open gives the lowest free descriptor. */
void system_open_standard_descriptors(void)
{
    int fd;
    do
        fd = open("/dev/null", O_RDWR);
    while (fd >= 0 && fd <= STDERR_FILENO);
    if (fd >= 0)
        close(fd);
}

void system_notify(const char *fmt, ...)
{
    const char *path = getenv("NOTIFY_SOCKET");
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    if (!path || strlen(path) >= sizeof address.sun_path)
        return;
    memcpy(address.sun_path, path, strlen(path) + 1);
    if (path[0] == '@') /* an abstract name */
        address.sun_path[0] = '\0';

    char text[2048];
    va_list args;
    va_start(args, fmt);
    vsnprintf(text, sizeof text, fmt, args);
    va_end(args);
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return;
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){ .tv_sec = 1 }, sizeof(struct timeval));
    sendto(fd, text, strlen(text), MSG_NOSIGNAL, (struct sockaddr *)&address,
           (socklen_t)(offsetof(struct sockaddr_un, sun_path) + strlen(path)));
    close(fd);
}

/* systemd takes a line break for the end of the status, and ignores one that is not UTF-8. */
void system_set_status(enum status_part part, const char *fmt, ...)
{
    static char parts[N_STATUS_PARTS][640];
    char *text = parts[part];
    va_list args;
    va_start(args, fmt);
    vsnprintf(text, sizeof parts[part], fmt, args);
    va_end(args);
    size_t n_bytes = strlen(text);
    for (size_t at = 0; (at += utf8_valid_bytes(text + at, n_bytes - at)) < n_bytes;)
        text[at] = '?';
    while ((text = strchr(text, '\n')))
        *text = ' ';
    system_notify("STATUS=%s%s%s", parts[PART_RELOAD], *parts[PART_RELOAD] && *parts[PART_LINK] ? "; " : "",
                  parts[PART_LINK]);
}

/* The start of a file as a string, which is empty if the file cannot be read. */
static char *read_text(const char *path, char *text, size_t size)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t n_bytes = fd < 0 ? 0 : read(fd, text, size - 1);
    text[n_bytes > 0 ? n_bytes : 0] = '\0';
    if (fd >= 0)
        close(fd);
    return text;
}

double system_start_ms(void)
{
    char text[1024];
    /* The start is field 22; field 2 is the program's name, in brackets, and may hold spaces. */
    const char *at = strrchr(read_text("/proc/self/stat", text, sizeof text), ')');
    for (int field = 3; at && field <= 22; field++)
        at = strchr(at + 1, ' ');
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    double started_s = at ? strtod(at, NULL) / (double)sysconf(_SC_CLK_TCK) : 0;
    double age_s = (double)now.tv_sec + (double)now.tv_nsec / 1e9 - started_s;
    /* The kernel gives the time of the fork, which is long past if a shell has exec'd us. */
    return monotonic_ms() - (age_s > 0 && age_s < 5 ? age_s * 1e3 : 0);
}

static int64_t clock_ms(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

int64_t system_unix_ms(void)
{
    return clock_ms(CLOCK_REALTIME);
}

int64_t system_boot_ms(void)
{
    return clock_ms(CLOCK_BOOTTIME);
}

/* If the kernel does not tell, every start counts as a boot. */
int64_t system_boot_id(void)
{
    static _Atomic int64_t id;
    char text[64];
    if (id == 0)
        id = strtoll(read_text("/proc/sys/kernel/random/boot_id", text, sizeof text), NULL, 16);
    if (id == 0)
        id = (int64_t)(system_random() >> 1) | 1;
    return id;
}

double system_thread_cpu_ms(void)
{
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return (double)used.tv_sec * 1e3 + (double)used.tv_nsec / 1e6;
}

void system_tune_heap(void)
{
    /* An arena for each thread would keep its own peak. */
    mallopt(M_ARENA_MAX, 1);
    /* Large blocks get mappings of their own, which leave no gaps behind. Left alone, the threshold rises. */
    mallopt(M_MMAP_THRESHOLD, 32 * KIB);

    /* A stack that is smaller than a transparent huge page never becomes one. */
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, MIB);
    pthread_setattr_default_np(&attributes);
    pthread_attr_destroy(&attributes);
}

size_t system_heap_bytes(void)
{
    struct mallinfo2 info = mallinfo2();
    return info.uordblks + info.hblkhd;
}

static int add_segments(struct dl_phdr_info *object, size_t size, void *total)
{
    (void)size;
    size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    for (const ElfW(Phdr) *segment = object->dlpi_phdr; segment < object->dlpi_phdr + object->dlpi_phnum;
         segment++) {
        if (segment->p_type == PT_LOAD)
            *(uint64_t *)total += round_up(segment->p_vaddr % page_bytes + segment->p_memsz, page_bytes);
    }
    return 0;
}

uint64_t system_code_bytes(void)
{
    uint64_t total = 0;
    dl_iterate_phdr(add_segments, &total);
    return total;
}

/* The kernel has no mark for the processor's zones, only the names that its drivers and device trees give. */
static bool is_processor_zone(const char *type)
{
    return strcasestr(type, "cpu") || strcasestr(type, "soc") || strstr(type, "x86_pkg") ||
           strstr(type, "package");
}

bool system_temperature(const char *directory, double *celsius)
{
    double first = NAN, hottest = NAN;
    char path[PATH_MAX], type[32], text[32], *end;
    for (int zone = 0;; zone++) {
        snprintf(path, sizeof path, "%s/thermal_zone%d/type", directory, zone);
        if (!*read_text(path, type, sizeof type))
            break;
        if (zone > 0 && !is_processor_zone(type))
            continue;
        snprintf(path, sizeof path, "%s/thermal_zone%d/temp", directory, zone);
        double value = strtod(read_text(path, text, sizeof text), &end) / 1000;
        double *kept = is_processor_zone(type) ? &hottest : &first;
        *kept = end == text ? *kept : fmax(*kept, value);
    }
    *celsius = isnan(hottest) ? first : hottest;
    return !isnan(*celsius);
}

/* Early in a boot the kernel may have no entropy yet. Nothing secret is made from this, so it does not wait.
 */
uint64_t system_random(void)
{
    uint64_t value;
    if (getrandom(&value, sizeof value, GRND_NONBLOCK) != sizeof value)
        value = (uint64_t)(monotonic_ms() * 1e6) * 0x9e3779b97f4a7c15u ^ (uint64_t)time(NULL);
    return value;
}
