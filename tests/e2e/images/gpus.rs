//! GPUs in images. The CDI file here has the form of NVIDIA's, and plain files stand in for the cards and the driver.

use super::*;

const CDI_FILE: &str = r#"
cdiVersion: 0.5.0
kind: nvidia.com/gpu
devices:
- name: "0"
  containerEdits:
    deviceNodes:
    - {path: /cards/0, hostPath: "HERE/card0"}
- name: GPU-1abc
  containerEdits:
    deviceNodes:
    - {path: /cards/1, hostPath: "HERE/card1"}
containerEdits:
  env:
  - NVIDIA_VISIBLE_DEVICES=void
  deviceNodes:
  - path: /dev/null
  mounts:
  - hostPath: HERE/library
    containerPath: /usr/lib/driver/libcuda.so.550.54
    options: [ro, nosuid, nodev, bind]
  hooks:
  - hookName: createContainer
    path: /usr/bin/nvidia-cdi-hook
    args: [nvidia-cdi-hook, create-symlinks, --link, "libcuda.so.550.54::/usr/lib/driver/libcuda.so"]
  - hookName: createContainer
    path: /usr/bin/nvidia-cdi-hook
    args: [nvidia-cdi-hook, update-ldcache, --folder, /usr/lib/driver]
"#;

#[test]
fn a_task_gets_what_the_cdi_file_lists_for_its_own_gpus() {
    let Some((cluster, registry)) = with_registry() else { return };
    configure(&cluster, &format!("gpus = ['GPU-1abc', '0', '7']\ncdi-folders = [{:?}]", cluster.path("cdi")));
    let image = TestImage::busybox("1").config(json!({"Env": ["LD_LIBRARY_PATH=/opt/lib"]}));
    let image = format!("--image {}", registry.push("tool:1", &image));
    let with_gpus = |count: u32, script: &str| cluster.run(&format!("{image} --resource gpu={count}"), script);
    with_gpus(1, "true").exits(125, "this node has no CDI file");

    // The stand-in for the driver's library is the C library, whose soname is libc.so.6.
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    fs::copy(maps.split_whitespace().find(|word| word.ends_with("/libc.so.6")).unwrap(), cluster.path("library"))
        .unwrap();
    cluster.shell("mkdir cdi && echo zero > card0 && echo one > card1").ok();
    cluster.write("cdi/nvidia.yaml", CDI_FILE.replace("HERE/", &cluster.path("").display().to_string()));
    let script = "echo $CUDA_VISIBLE_DEVICES $NVIDIA_VISIBLE_DEVICES $LD_LIBRARY_PATH; cat /cards/*";
    assert_eq!(with_gpus(1, script).ok(), "GPU-1abc void /opt/lib:/usr/lib/neap-gpu\none\n");
    assert_eq!(with_gpus(2, "cat /cards/*").ok(), "zero\none\n");
    let script = "for name in neap-gpu/libc.so.6 neap-gpu/libcuda.so driver/libc.so.6 driver/libcuda.so; do
        cmp library /usr/lib/$name || exit 9; done; touch /usr/lib/driver/libcuda.so";
    with_gpus(1, script).exits(1, "Read-only file system");

    with_gpus(3, "true").exits(125, "no CDI file of this node has nvidia.com/gpu=7");
    assert_eq!(cluster.run(&image, "echo $LD_LIBRARY_PATH; ls /cards").exits(1, "No such file").stdout, "/opt/lib\n");
}
