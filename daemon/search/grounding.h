/* Checking an answer against its sources. */
#ifndef SLMD_SEARCH_GROUNDING_H
#define SLMD_SEARCH_GROUNDING_H

#include "base/slice.h"
#include "daemon/search/documents.h"

/* The first number or code of the answer that no passage has, as it is written there; or an empty slice. A
 * number may be spelt otherwise, as 2,000 for 2000 or 10 for 10.0, but not have another sign or unit. */
struct slice grounding_find_unsupported(struct slice answer, const struct passage *passages,
                                        size_t n_passages);
/* Whether the answer repeats words that follow an English negation in a passage, and has no negation itself.
 */
bool grounding_drops_negation(struct slice answer, const struct passage *passages, size_t n_passages);
/* Whether the answer says in English that its sources do not tell: in its first clause, or in any. */
bool grounding_is_refusal(struct slice answer, bool in_any_clause);

#endif
