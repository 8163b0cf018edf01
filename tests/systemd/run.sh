#!/usr/bin/env bash
# Boots Debian with systemd under qemu, without a network, and runs guest.sh there on the package.
# The processor is emulated, so this needs no KVM. The guest's console and journal go to LOG.
# Usage, from the repository's root: run.sh DEB SLMCTL LOG    STEPS names the steps to run, in place of all.
# shellcheck source=tests/package/checks.sh
source tests/package/checks.sh

deb=$1 slmctl=$2 log=$3
guest=${SLMD_TEST_CACHE:-$HOME/.cache/slmd/tests}/guest
mapfile -t libraries < <(dependencies "$deb")
tests/systemd/guest-root.sh "$guest" "${libraries[@]}"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# The second disk. In hub/, a tiny model stands where `slmctl pull` looks for the default one.
published=$work/disk/hub/ibm-granite/granite-4.0-350m-GGUF/resolve/main
mkdir -p "$published"
"$slmctl" convert tests/fixtures/qwen3 -q f32 -o "$published/granite-4.0-350m-Q8_0.gguf" >/dev/null 2>&1
"$slmctl" convert tests/fixtures/llama -q f32 -o "$work/disk/other.gguf" >/dev/null 2>&1
cp "$deb" "$work/disk/slmd.deb"
echo "${STEPS:-}" >"$work/disk/steps"
cp tests/systemd/guest.sh tests/package/checks.sh "$work/disk"
/sbin/mke2fs -q -t ext4 -d "$work/disk" "$work/disk.ext4" 32M >/dev/null

kernel_options=(root=/dev/nvme0n1 rw console=ttyS0 quiet panic=-1 mitigations=off systemd.hostname=gw1
    systemd.journald.forward_to_console=1 systemd.run_success_action=poweroff systemd.run_failure_action=poweroff
    'systemd.run="/bin/mount /dev/nvme0n2 /mnt"' systemd.run=/mnt/guest.sh)
echo "Booting; the console is in $log"
timeout --foreground 30m qemu-system-x86_64 -accel tcg -cpu Nehalem -m 512 -nodefaults -display none -no-reboot \
    -kernel "$guest/vmlinuz" -append "${kernel_options[*]}" -snapshot -device nvme,serial=slmd \
    -drive "file=$guest/root.ext4,format=raw,if=none,id=root" -device nvme-ns,drive=root \
    -drive "file=$work/disk.ext4,format=raw,if=none,id=test" -device nvme-ns,drive=test \
    -serial "file:$log" -serial stdio </dev/null | tee "$work/results"
grep -q '^ok: the last step' "$work/results" || fail "the guest did not pass every step; see $log"
