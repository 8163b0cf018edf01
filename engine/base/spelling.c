/* The distance of Damerau and Levenshtein, three rows at a time. */
#include "base/spelling.h"

#include <ctype.h>
#include <string.h>

#include "base/util.h"

#define MAX_BYTES 64

size_t spelling_distance(const char *a, const char *b)
{
    size_t n = strlen(b), rows[3][MAX_BYTES] = { 0 }, i = 0;
    if (n >= MAX_BYTES)
        return SIZE_MAX;
    for (size_t j = 0; j <= n; j++)
        rows[0][j] = j;
    for (; a[i]; i++) {
        const size_t *second_last = rows[(i + 2) % 3], *last = rows[i % 3];
        size_t *row = rows[(i + 1) % 3];
        row[0] = i + 1;
        for (size_t j = 1; j <= n; j++) {
            size_t replaced =
                last[j - 1] + (tolower((unsigned char)a[i]) != tolower((unsigned char)b[j - 1]));
            row[j] = min_size(replaced, min_size(last[j], row[j - 1]) + 1);
            if (i > 0 && j > 1 && a[i] == b[j - 2] && a[i - 1] == b[j - 1])
                row[j] = min_size(row[j], second_last[j - 2] + 1);
        }
    }
    return rows[i % 3][n];
}
