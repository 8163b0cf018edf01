/* Stands in for the processor's answer in the programs whose newer x86 levels are emulated. */
#include "base/cpu.h"

bool cpu_supports(enum cpu_level level)
{
    return level == CPU_SCALAR || level == CPU_AVX_VNNI || level == CPU_AVX512 || level == CPU_AVX512_VNNI;
}
