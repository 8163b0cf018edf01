/* Whether a schema allows what a case expects. A slip in a label would count as a miss of the model's. */
#ifndef SLMCTL_SCORE_REACH_H
#define SLMCTL_SCORE_REACH_H

#include <jansson.h>
#include <stdbool.h>

/* The value may lack required fields. True as well for a schema that does not compile, which is the engine's
 * to report. */
bool reach_allows(const json_t *schema, const json_t *value);

#endif
