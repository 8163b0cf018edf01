/* Only endings that keep a word's meaning are taken off. Porter's stemmer takes more, and so cannot tell a
 * generator from general information, or a position from something positive. */
#include "daemon/search/stem.h"

#include <ctype.h>
#include <stdbool.h>
#include <string.h>

static bool is_vowel(const char *word, size_t at)
{
    return strchr("aeiou", word[at]) || (word[at] == 'y' && at > 0 && !strchr("aeiou", word[at - 1]));
}

/* Takes the ending off, if that leaves enough letters, and a vowel among them. */
static bool strip(char *word, const char *ending, size_t min_left)
{
    size_t n = strlen(word), n_ending = strlen(ending);
    if (n < min_left + n_ending || strcmp(word + n - n_ending, ending) != 0 ||
        strcspn(word, "aeiouy") >= n - n_ending)
        return false;
    word[n - n_ending] = '\0';
    return true;
}

/* Whether the first n letters are one short syllable, after which an "e" makes another word: "tap", "tape".
 */
static bool is_short(const char *word, size_t n)
{
    return n >= 2 && strcspn(word, "aeiouy") == n - 2 && !is_vowel(word, n - 1) &&
           !strchr("wx", word[n - 1]) && (word[n - 1] != 's' || n == 2);
}

static void strip_inflection(char *word)
{
    size_t n = strlen(word);
    if (n > 3 && word[n - 1] == 's' && !strchr("sui", word[n - 2]))
        word[--n] = '\0';
    bool is_eed = n > 3 && strcmp(word + n - 3, "eed") == 0;
    if (is_eed || !(strip(word, "ing", 2) || strip(word, "ed", 2)))
        return;
    n = strlen(word);
    if (n > 3 && word[n - 1] == word[n - 2] && !strchr("flsz", word[n - 1]))
        word[n - 1] = '\0';
    else if (is_short(word, n))
        memcpy(word + n, "e", 2);
}

static void strip_derivation(char *word)
{
    if (strip(word, "ly", 5))
        strip(word, "al", 7);
    if (!strip(word, "ment", 4) && !strip(word, "ion", 5))
        strip(word, "en", 5); /* "tighten", and the plural of German */
    size_t n = strlen(word);
    if (!is_short(word, n - 1))
        strip(word, "e", 3);
    strip(word, "at", 5);
    n = strlen(word);
    if (n > 2 && word[n - 1] == 'y' && !is_vowel(word, n - 2))
        word[n - 1] = 'i';
    else if (n > 5 && word[n - 1] == 'l' && word[n - 2] == 'l')
        word[n - 1] = '\0';
}

/* "Luefter" is how "Lüfter" is typed without the key, and terms_scan has dropped the dots of that. */
static void fold_umlauts(char *word)
{
    char *to = word + 1;
    for (const char *from = word + 1; *from; from++)
        if (*from != 'e' || !from[1] || !strchr("aou", from[-1]))
            *to++ = *from;
    *to = '\0';
}

/* "F0077" is "F77". The zeros of "1.05" and "100" stay. */
static void drop_leading_zeros(char *term)
{
    char *to = term;
    for (const char *from = term; *from; from++)
        if (*from != '0' || !isdigit((unsigned char)from[1]) ||
            (to > term && !islower((unsigned char)to[-1])))
            *to++ = *from;
    *to = '\0';
}

void stem_term(char *term)
{
    term[strcspn(term, "_")] = '\0';
    if (term[strspn(term, "abcdefghijklmnopqrstuvwxyz")]) {
        drop_leading_zeros(term);
    } else if (strlen(term) > 2) {
        strip_inflection(term);
        strip_derivation(term);
        fold_umlauts(term);
    }
}
