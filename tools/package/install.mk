# make install and make uninstall. The Debian package is made from the same files.
PREFIX ?= /usr/local
SYSCONFDIR ?= /etc
UNITDIR ?= $(PREFIX)/lib/systemd/system
ZSHDIR ?= $(PREFIX)/share/zsh/site-functions
# The man pages come from --help, so a cross build names a directory with programs that run here.
NATIVE_BUILD ?= $(BUILD)

MAN_PAGES = slmctl.1 slmd.yaml.5 slmd.8
INSTALLED_CONFIG = $(DESTDIR)$(SYSCONFDIR)/slmd/slmd.yaml
INSTALLED_SHARE = $(DESTDIR)$(PREFIX)/share
INSTALLED_COMPLETIONS = $(INSTALLED_SHARE)/bash-completion/completions
installed_page = "$(INSTALLED_SHARE)/man/man$(subst .,,$(suffix $(1)))/$(1)"
RELOCATE = sed -e 's|/usr/local|$(PREFIX)|g' -e 's|\([ :]\)/etc/slmd|\1$(SYSCONFDIR)/slmd|g'

# The manual keeps the repository's layout, for its links. Only a system-wide service gets a directory of models.
install: all
	install -D -t "$(DESTDIR)$(PREFIX)/bin" $(BUILD)/slmd $(BUILD)/slmctl
	$(RELOCATE) systemd/slmd.service | install -D -m 644 /dev/stdin "$(DESTDIR)$(UNITDIR)/slmd.service"
	test -e "$(INSTALLED_CONFIG)" || test -L "$(INSTALLED_CONFIG)" || \
	    install -D -m 644 conf/slmd.yaml "$(INSTALLED_CONFIG)"
	test "$(SYSCONFDIR)" != /etc || test -d "$(DESTDIR)/var/lib/slmd" || install -d "$(DESTDIR)/var/lib/slmd"
	$(foreach page,$(MAN_PAGES),text=$$(tools/package/man/page.sh $(page) $(NATIVE_BUILD)) && \
	    printf '%s\n' "$$text" | $(RELOCATE) | install -D -m 644 /dev/stdin $(call installed_page,$(page)) &&) true
	install -D -m 644 tools/package/completion/bash.sh "$(INSTALLED_COMPLETIONS)/slmctl"
	ln -sf slmctl "$(INSTALLED_COMPLETIONS)/slmd"
	install -D -m 644 tools/package/completion/zsh "$(DESTDIR)$(ZSHDIR)/_slmctl"
	find README.md CHANGELOG.md docs conf systemd -type f ! -name '*.db' \
	    -exec install -D -m 644 {} "$(INSTALLED_SHARE)/doc/slmd/{}" \;

# A configuration that was edited stays, and so do models.
uninstall:
	rm -f "$(DESTDIR)$(PREFIX)/bin/slmd" "$(DESTDIR)$(PREFIX)/bin/slmctl" "$(DESTDIR)$(UNITDIR)/slmd.service" \
	    $(foreach page,$(MAN_PAGES),$(call installed_page,$(page))) \
	    "$(INSTALLED_COMPLETIONS)/slmctl" "$(INSTALLED_COMPLETIONS)/slmd" "$(DESTDIR)$(ZSHDIR)/_slmctl"
	rm -rf "$(INSTALLED_SHARE)/doc/slmd"
	if cmp -s conf/slmd.yaml "$(INSTALLED_CONFIG)"; then rm "$(INSTALLED_CONFIG)"; fi
	rmdir "$(DESTDIR)$(SYSCONFDIR)/slmd" 2>/dev/null || true
	test "$(SYSCONFDIR)" != /etc || rmdir "$(DESTDIR)/var/lib/slmd" 2>/dev/null || true

.PHONY: install uninstall
