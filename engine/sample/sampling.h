/* How a token is drawn from the logits. The steps apply in the order presence and frequency penalty,
 * repeat_penalty, temperature, top_k, top_p, min_p, which is that of transformers and so the one that models'
 * makers tune their advice for. */
#ifndef SLM_SAMPLE_SAMPLING_H
#define SLM_SAMPLE_SAMPLING_H

#include <stdint.h>

struct engine_sampling {
    float temperature;    /* 0: greedy */
    uint32_t top_k;       /* 0: off */
    float top_p;          /* 1: off */
    float min_p;          /* 0: off */
    float repeat_penalty; /* 1: off */
    uint64_t seed;
    /* Taken off the logit of each token that the answer has: once, and for every time. 0: off */
    float presence_penalty, frequency_penalty;
};

#endif
