/* Adding up and printing the memory plan. */
#include "base/plan.h"

#include <assert.h>
#include <string.h>

#include "base/util.h"

void plan_add(struct plan *plan, const char *name, uint64_t n_bytes)
{
    for (size_t i = 0; i < plan->n_items; i++) {
        if (strcmp(plan->items[i].name, name) == 0) {
            plan->items[i].n_bytes += n_bytes;
            return;
        }
    }
    assert(plan->n_items < PLAN_MAX_ITEMS);
    plan->items[plan->n_items++] = (struct plan_item){ name, n_bytes };
}

uint64_t plan_total(const struct plan *plan)
{
    uint64_t total = 0;
    for (size_t i = 0; i < plan->n_items; i++)
        total += plan->items[i].n_bytes;
    return total;
}

void plan_print(const struct plan *plan, FILE *out)
{
    for (size_t i = 0; i < plan->n_items; i++)
        fprintf(out, "  %-16s %9.1f MiB\n", plan->items[i].name, (double)plan->items[i].n_bytes / MIB);
    fprintf(out, "  %-16s %9.1f MiB\n", "total", (double)plan_total(plan) / MIB);
}
