# Only a level's own file is compiled with its instructions, so one binary runs on every processor.
ifneq ($(filter x86_64%,$(shell $(CC) -dumpmachine)),)
isa_avx2 = -mavx2 -mfma -mf16c
isa_avx512 = $(isa_avx2) -mavx512f -mavx512bw -mavx512dq -mavx512vl
isa_avx512_vnni = $(isa_avx512) -mavx512vnni
endif
# The flags for the source file $(1).
isa_flags = $(isa_$(basename $(notdir $(1))))
# Kernels view the same scratch memory as bytes, words and floats.
$(BUILD)/obj/engine/kernels/%.o: ISA_FLAGS = -fno-strict-aliasing $(call isa_flags,$<)
