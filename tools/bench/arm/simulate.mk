# slmd's and llama.cpp's kernels on simulated Arm cores. BENCH holds further options for tools/bench/simulate.py.
SIMULATED = $(BUILD)/arm64/simulated
GGML = $(or $(SLMD_TEST_CACHE),$(HOME)/.cache/slmd/tests)/llama.cpp/ggml
SIMULATED_CORES = cortex-a76 cortex-a72 cortex-a55 cortex-a53 neoverse-n2+nosve

bench-arm:
	@tools/scripts/packages.sh bench-arm
	@$(MAKE) $(SUBMAKE_FLAGS) downloads
	@$(MAKE) $(SUBMAKE_FLAGS) simulated-programs
	@tools/bench/simulate.py $(SIMULATED) $(BENCH)

simulated-programs: $(foreach cc,gcc clang,$(SIMULATED_CORES:%=$(SIMULATED)/$(cc)/%))
	@+$(ARM64_MAKE) $(SIMULATED)/ours

# For the make that compiles for Arm.
$(BUILD)/simulated/ours: $(call objects,tools/bench/arm/ours.c engine/base/cpu.c engine/base/error.c \
    $(call sources,engine/kernels) engine/quant/quant.c engine/quant/unpack.c)
	@mkdir -p $(@D)
	$(LINK) -static -lm

# The files around these functions take minutes to compile.
$(SIMULATED)/attention.inc:
	@mkdir -p $(@D)
	sed -n '/^#include/p; /^static void ggml_compute_forward_flash_attn_ext_tiled/,/^}/p' $(GGML)/src/ggml-cpu/ops.cpp >$@
	sed -n '/^void ggml_cpu_fp16_to_fp32/,/^}/p' $(GGML)/src/ggml-cpu/ggml-cpu.c >>$@

# What stays unresolved is never called.
LLAMA_ARM_FLAGS = -O3 -DNDEBUG -D_GNU_SOURCE -w -mcpu=$(@F) -ffunction-sections -I$(SIMULATED) \
    -I$(GGML)/include -I$(GGML)/src -I$(GGML)/src/ggml-cpu
cc_gcc = $(ARM64_CC)
cc_clang = clang-22 --target=aarch64-linux-gnu
$(foreach cc,gcc clang,$(SIMULATED_CORES:%=$(SIMULATED)/$(cc)/%)): tools/bench/arm/theirs.cpp $(SIMULATED)/attention.inc
	@mkdir -p $(@D)
	$(cc_$(notdir $(@D))) $(LLAMA_ARM_FLAGS) -static -Wl,--gc-sections,--unresolved-symbols=ignore-all -o $@ $< \
	    $(addprefix $(GGML)/src/ggml-cpu/,vec.cpp arch/arm/quants.c arch/arm/repack.cpp) -lm

.PHONY: bench-arm simulated-programs
