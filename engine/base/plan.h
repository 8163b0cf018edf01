/* The memory plan: every part of the peak resident set, by name. */
#ifndef SLM_BASE_PLAN_H
#define SLM_BASE_PLAN_H

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#define PLAN_MAX_ITEMS 24

struct plan {
    struct plan_item {
        const char *name; /* static, usable as a JSON key: "weights", "kv_pool" */
        uint64_t n_bytes;
    } items[PLAN_MAX_ITEMS];
    size_t n_items;
};

/* Adds to the item of that name, or appends one. */
void plan_add(struct plan *plan, const char *name, uint64_t n_bytes);
uint64_t plan_total(const struct plan *plan);
/* A table in MiB, with the total. */
void plan_print(const struct plan *plan, FILE *out);

#endif
