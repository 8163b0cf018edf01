/* Instructions that stay in the order in which they are written. Little cores run in order, and compilers
 * leave them waiting for most results. */
#ifndef SLM_KERNELS_ARM_ORDERED_H
#define SLM_KERNELS_ARM_ORDERED_H

/* The result %0 of an instruction on %1 and %2. In a register of its own, or gcc adds copies. */
#define RESULT_OF(text, a, b)                                                                                \
    ({                                                                                                       \
        vbits result, operand_1 = (vbits)(a), operand_2 = (vbits)(b);                                        \
        __asm__ volatile(text : "=&w"(result) : "w"(operand_1), "w"(operand_2));                             \
        result;                                                                                              \
    })

/* The same for one that changes `v`. */
#define UPDATED(v, text, a, b)                                                                               \
    ({                                                                                                       \
        __typeof__(v) result = v;                                                                            \
        vbits operand_1 = (vbits)(a), operand_2 = (vbits)(b);                                                \
        __asm__ volatile(text : "+&w"(result) : "w"(operand_1), "w"(operand_2));                             \
        result;                                                                                              \
    })

#define UNARY(text, a) RESULT_OF(text, a, a)
#define BINARY(name, lanes, a, b) RESULT_OF(name " %0." lanes ", %1." lanes ", %2." lanes, a, b)

/* Bytes, by 2, 4 or 6 bits. Instructions want such numbers as literals. */
#define SHIFTED(name, v, n)                                                                                  \
    ((n) == 2   ? UNARY(name " %0.16b, %1.16b, 2", v)                                                        \
     : (n) == 4 ? UNARY(name " %0.16b, %1.16b, 4", v)                                                        \
                : UNARY(name " %0.16b, %1.16b, 6", v))

/* With word i of b. */
#define UPDATED_BY_WORD(v, text, a, b, i)                                                                    \
    ((i) == 0   ? UPDATED(v, text "[0]", a, b)                                                               \
     : (i) == 1 ? UPDATED(v, text "[1]", a, b)                                                               \
     : (i) == 2 ? UPDATED(v, text "[2]", a, b)                                                               \
                : UPDATED(v, text "[3]", a, b))

#define CASE_REGISTER(n)                                                                                     \
    case n: {                                                                                                \
        register vbits fixed __asm__("v" #n) = v;                                                            \
        __asm__ volatile("" : "+w"(fixed));                                                                  \
        return fixed;                                                                                        \
    }
#define FIRST_REGISTERS(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12)

/* Returns v, in register n. Unless it is told where a sum belongs, gcc often copies it between updates. This
 * reserves nothing, so a poor choice costs copies and never a result. */
INLINE vbits in_register(vbits v, size_t n)
{
    switch (n) {
        FIRST_REGISTERS(CASE_REGISTER)
    default:
        return v;
    }
}

INLINE vbits look_up(vbits table, vbits indexes)
{
    return RESULT_OF("tbl %0.16b, {%1.16b}, %2.16b", table, indexes);
}

INLINE vbits add_short_pairs(vbits words, vbits shorts)
{
    return UPDATED(words, "sadalp %0.4s, %1.8h", shorts, shorts);
}

/* sum + v * factors[i], in floats. */
INLINE vfloat add_times_word(vfloat sum, vbits v, vbits factors, size_t i)
{
    return UPDATED_BY_WORD(sum, "fmla %0.4s, %1.4s, %2.s", v, factors, i);
}

/* A load that the compiler neither moves, nor replaces with a copy, nor pairs with another. */
INLINE vbits load_here(const void *at)
{
    vbits v;
    __asm__ volatile("ldr %q0, %1" : "=w"(v) : "m"(*(const vbits *)at));
    return v;
}

/* The same for the first word. The others are zero. */
INLINE vbits load_word_here(const void *at)
{
    vbits v;
    __asm__ volatile("ldr %s0, %1" : "=w"(v) : "m"(*(const uint32_t *)at));
    return v;
}

/* The address of a constant that is loaded many times. Otherwise gcc gives up removing dead stores. */
INLINE const void *hide_address(const void *at)
{
    __asm__("" : "+r"(at));
    return at;
}

/* For clearing a register by a load, which takes none of the vector units' time. */
INLINE const void *zero_word(void)
{
    static const uint32_t zero = 0;
    return hide_address(&zero);
}

#endif
