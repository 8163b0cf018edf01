/* How sure the model was of the choices in an answer. Part of the public interface. */
#ifndef SLM_SCHEMA_CONFIDENCE_H
#define SLM_SCHEMA_CONFIDENCE_H

#define ENGINE_MAX_CONFIDENCES 256
#define ENGINE_MAX_POINTER_BYTES 8192 /* of all the confidences of one answer */

/* The probability of an enum or boolean field's value, among the values that the schema allows there. */
struct engine_confidence {
    const char *pointer; /* a JSON Pointer: "/severity", "/tags/0", or "" for the whole answer */
    double probability;
};

#endif
