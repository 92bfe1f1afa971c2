//! Every shader that the tests compile must also translate into the languages of Metal and Direct3D.

use naga::back::{hlsl, msl};
use naga::valid::{Capabilities, ValidationFlags, Validator};

/// Panics unless this WGSL translates as it would on those platforms.
pub fn assert_translates(source: &str) {
    let module =
        naga::front::wgsl::parse_str(source).unwrap_or_else(|error| panic!("{}", error.emit_to_string(source)));
    let info = Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module);
    let info = info.unwrap_or_else(|error| panic!("{}", error.emit_to_string(source)));

    let options = msl::Options { lang_version: (3, 0), ..Default::default() };
    let (_, written) = msl::write_string(&module, &info, &options, &Default::default()).unwrap();
    assert!(matches!(written.entry_point_names[..], [Ok(_)]), "{:?}", written.entry_point_names);

    // wgpu offers no matrix units on Direct3D.
    if !source.contains("coopMultiplyAdd") {
        let options = hlsl::Options { shader_model: hlsl::ShaderModel::V6_2, ..Default::default() };
        let written =
            hlsl::Writer::new(String::new(), &options, &Default::default()).write(&module, &info, None).unwrap();
        assert!(matches!(written.entry_point_names[..], [Ok(_)]), "{:?}", written.entry_point_names);
    }
}
