#!/usr/bin/env bash
# Runs the isolation tests on a real cgroup v2 kernel: Debian's cloud kernel under qemu, with the test binaries in its
# initramfs. It needs apt, qemu-system-x86_64, cpio and NEAP_NATS_SERVER. Arguments replace the test filter.
set -euo pipefail

cd "$(dirname "$0")/../.."
guest=$PWD/.tools/guest
if [[ ! -d $guest/boot ]]; then
  kernel=$(apt-cache depends linux-image-cloud-amd64 | awk '$1 == "Depends:" { print $2; exit }')
  deploy/unpack-debs.sh "$guest" "$kernel" busybox-static
fi

built=$(cargo test --workspace --locked --profile optimised --test e2e --no-run --message-format json-render-diagnostics)
tests=$(grep -o '"executable":"[^"]*/deps/e2e-[^"]*' <<<"$built" | cut -d'"' -f4)
neap=${tests%/deps/*}/neap

registry=$(tests/get-registry.sh)

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root
mkdir -p "$root"/{bin,modules,tmp}

# The tests know the path at which neap was built, so everything keeps its path.
for program in "$tests" "$neap" "$NEAP_NATS_SERVER" "$registry"/{docker-registry,busybox}; do
  install -D --strip "$program" "$root$program"
  for library in $(ldd "$program" 2>/dev/null | grep -o '/[^ ]*'); do
    install -D "$library" "$root$library"
  done
done
cp "$(find "$guest" -type f -name busybox -path '*bin/*')" "$root/bin/"
install -D /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/ca-certificates.crt"
install tests/cgroup2/init "$root/init"
order=0
for module in virtio_ring virtio virtio_pci_legacy_dev virtio_pci_modern_dev virtio_pci virtio_blk overlay; do
  find "$guest" -name "$module.ko*" -exec cp {} "$root/modules/$((order++))-$module.ko" \;
done
printf 'CI=1 PATH=/bin NEAP_TEST_EMULATED=1 NEAP_TEST_ISOLATION=cgroup2 NEAP_NATS_SERVER=%q NEAP_TEST_REGISTRY=%q exec %q --test-threads 2 %s\n' \
  "$NEAP_NATS_SERVER" "$registry" "$tests" "${*:-isolation:: --skip in_process_trees}" >"$root/run-tests"
(cd "$root" && find . | cpio --quiet -o -H newc) >"$work/initramfs"
truncate -s 3G "$work/disk"

# At random addresses qemu translates a program anew at each start, which slows every test that polls with neap.
options="console=ttyS0 loglevel=1 panic=-1 mitigations=off init_on_alloc=0 norandmaps"
# init turns the second CPU on. A CPU that is stuck for a minute ends the run, with the kernel's stack on the console.
options+=" maxcpus=1 watchdog_thresh=30 softlockup_panic=1"
# On a newer CPU the kernel clears memory with an instruction that qemu emulates byte by byte, six times slower.
timeout 2400 qemu-system-x86_64 -accel tcg -cpu qemu64 -smp 2 -m 5G -nic none -display none -serial stdio -no-reboot \
  -kernel "$guest"/boot/vmlinuz-* -initrd "$work/initramfs" -drive "file=$work/disk,format=raw,if=virtio,cache=unsafe" \
  -append "$options" </dev/null | sed -u 's/\r//' | tee "$work/console"
grep -q '^the tests exited with 0$' "$work/console" && grep -q '^test result: ok. [1-9]' "$work/console"
