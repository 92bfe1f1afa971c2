//! Notices an NVIDIA card that this process has been granted but that Vulkan does not show, and names the cure.

use sandlot_tensor::AdapterInfo;

const NVIDIA: u32 = 0x10de;

/// If a card has been granted and is not among the adapters, a sentence with the likely cause and its cure.
pub fn unseen_card(adapters: &[AdapterInfo]) -> Option<String> {
    if adapters.iter().any(|adapter| adapter.pci.0 == NVIDIA) {
        return None;
    }
    let is_card = |name: &str| name.strip_prefix("nvidia").is_some_and(|number| number.parse::<u32>().is_ok());
    let mut files = std::fs::read_dir("/dev").into_iter().flatten().flatten();
    explain(files.any(|file| is_card(&file.file_name().to_string_lossy())), &|name| std::env::var(name).ok())
}

/// `has_device_file` says whether there is a `/dev/nvidiaN`, and `variable` reads the environment.
fn explain(has_device_file: bool, variable: &dyn Fn(&str) -> Option<String>) -> Option<String> {
    let (by_scheduler, by_container) = (variable("CUDA_VISIBLE_DEVICES"), variable("NVIDIA_VISIBLE_DEVICES"));
    // CUDA's container images set `NVIDIA_VISIBLE_DEVICES` even where there is no card, so that variable proves nothing.
    let is_granted = by_scheduler.as_ref().map_or(has_device_file, |list| {
        !["", "-1", "NoDevFiles"].contains(&list.split(',').next().unwrap_or_default().trim())
    });
    let capabilities = variable("NVIDIA_DRIVER_CAPABILITIES");
    let has_graphics =
        capabilities.iter().flat_map(|list| list.split(',')).any(|own| ["graphics", "all"].contains(&own));
    let cause = if by_scheduler.iter().chain(&by_container).any(|list| list.contains("MIG-")) {
        "it is a MIG instance, on which Vulkan does not run; ask for a whole card"
    } else if (by_container.is_some() || capabilities.is_some()) && !has_graphics {
        "the container lacks the driver's `graphics` capability; start it with \
         `NVIDIA_DRIVER_CAPABILITIES=compute,utility,graphics`"
    } else {
        "NVIDIA's Vulkan driver or the Vulkan loader is missing, or the card is in MIG mode; install the driver's \
         graphics libraries and `libvulkan1`, until `vulkaninfo --summary` lists the card"
    };
    is_granted.then(|| format!("this job has an NVIDIA card that Vulkan cannot see: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cause_is_named_and_only_where_a_card_was_granted() {
        let explained = |has_device_file, variables: &str| {
            let value = |name: &str| variables.split(' ').find_map(|own| own.strip_prefix(name)?.strip_prefix('='));
            explain(has_device_file, &|name| value(name).map(String::from))
        };
        for (has_device_file, variables, phrase) in [
            (true, "NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility", "`graphics` capability"),
            (true, "NVIDIA_VISIBLE_DEVICES=GPU-1f", "`graphics` capability"),
            (true, "NVIDIA_VISIBLE_DEVICES=MIG-1f NVIDIA_DRIVER_CAPABILITIES=all", "a MIG instance"),
            (false, "CUDA_VISIBLE_DEVICES=MIG-1f", "a MIG instance"),
            (true, "NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,graphics", "`libvulkan1`"),
            (true, "", "`libvulkan1`"),
        ] {
            assert!(explained(has_device_file, variables).unwrap().contains(phrase), "{variables}");
        }
        for (has_device_file, variables) in [
            (false, ""),
            (false, "NVIDIA_VISIBLE_DEVICES=all"),
            (true, "CUDA_VISIBLE_DEVICES="),
            (true, "CUDA_VISIBLE_DEVICES=-1"),
        ] {
            assert_eq!(explained(has_device_file, variables), None, "{variables}");
        }
    }
}
