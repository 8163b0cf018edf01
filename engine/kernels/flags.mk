# Only a level's own file is compiled with its instructions, so one binary runs on every processor.
TARGET := $(shell $(CC) -dumpmachine)
ifneq ($(filter x86_64%,$(TARGET)),)
isa_sse = -mssse3
isa_avx2 = -mavx2 -mfma -mf16c
isa_avx_vnni = $(isa_avx2) -mavxvnni
isa_avx512 = $(isa_avx2) -mavx512f -mavx512bw -mavx512dq -mavx512vl
isa_avx512_vnni = $(isa_avx512) -mavx512vnni
else ifneq ($(filter aarch64%,$(TARGET)),)
# Scheduling before registers are allocated would spill the tiles.
isa_neon = -fno-schedule-insns
isa_dotprod = $(isa_neon) -march=armv8.2-a+dotprod
endif
# The flags for the source file $(1).
isa_flags = $(isa_$(basename $(notdir $(1))))
# Kernels view the same scratch memory as bytes, words and floats.
$(BUILD)/obj/engine/kernels/%.o: ISA_FLAGS = -fno-strict-aliasing $(call isa_flags,$<)
