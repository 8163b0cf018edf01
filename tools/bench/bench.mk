# The comparison with other engines. BENCH holds further options; tools/bench/bench.py --help lists them.
BENCH_PROGRAMS = all $(BUILD)/synth $(BUILD)/bench-schema

$(BUILD)/bench-schema: $(BUILD)/obj/tools/bench/schema.o $(BUILD)/libslmctl.a $(COMMON_ARCHIVES)
	$(LINK) $(SLMCTL_LIBS)

test-programs: $(BUILD)/bench-schema

bench-programs:
	@tools/scripts/packages.sh bench
	@$(MAKE) $(SUBMAKE_FLAGS) downloads
	@$(MAKE) $(SUBMAKE_FLAGS) $(BENCH_PROGRAMS)

bench: bench-programs
	@tools/bench/bench.py --build $(BUILD) --docs docs $(BENCH)

bench-quick: bench-programs
	@tools/bench/bench.py --build $(BUILD) --quick $(BENCH)

.PHONY: bench-programs bench bench-quick
