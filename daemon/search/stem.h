/* The one form under which an index of format 2 keeps all forms of a term. It is part of that format. */
#ifndef SLMD_SEARCH_STEM_H
#define SLMD_SEARCH_STEM_H

/* Takes a term as terms_scan yields it, and never makes it longer. A stem is not always its own stem. */
void stem_term(char *term);

#endif
