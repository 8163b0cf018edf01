/* Unicode normalization form C, in linear time and in the caller's memory. */
#ifndef SLM_TEXT_NFC_H
#define SLM_TEXT_NFC_H

#include "base/utf8.h"

/* NFC makes UTF-8 at most three times as long (Unicode Standard Annex 15): U+1D160 becomes three of its size.
 */
#define NFC_MAX_GROWTH 3

/* `text` is valid UTF-8. `out` has room for NFC_MAX_GROWTH times its length in bytes, and `work` for as many
 * words. Returns the normalized text: in `out`, or `text` itself if there was nothing to do. */
struct slice nfc_normalize(struct slice text, char *out, uint32_t *work);

#endif
