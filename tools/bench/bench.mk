# The comparison with other engines. BENCH holds further options; tools/bench/bench.py --help lists them.
BENCH_TOOLS = $(BUILD)/bench-schema $(BUILD)/bench-bandwidth
BENCH_PROGRAMS = all $(BUILD)/synth $(BENCH_TOOLS)

$(BENCH_TOOLS): $(BUILD)/bench-%: $(BUILD)/obj/tools/bench/%.o $(BUILD)/libslmctl.a $(COMMON_ARCHIVES)
	$(LINK) $(SLMCTL_LIBS)

test-programs: $(BENCH_TOOLS)

bench-programs:
	@tools/scripts/packages.sh bench
	@$(MAKE) $(SUBMAKE_FLAGS) downloads
	@$(MAKE) $(SUBMAKE_FLAGS) $(BENCH_PROGRAMS)

bench: bench-programs
	@tools/bench/bench.py --build $(BUILD) --docs docs $(BENCH)

bench-quick:
	@tools/scripts/packages.sh bench-quick
	@echo "Building"
	@$(MAKE) $(SUBMAKE_FLAGS) $(BUILD)/slmctl $(BUILD)/synth $(BUILD)/bench-bandwidth
	@tools/bench/quick.py --build $(BUILD) $(BENCH)

.PHONY: bench-programs bench bench-quick
