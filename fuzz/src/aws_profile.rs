//! Any text is read as an AWS profile. Windows line ends and a section of another name change nothing.

#![no_main]

#[path = "../../remote/src/ini.rs"]
mod ini;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let read = |text: &str| ini::section(text, |title| title == "default");
    let text = String::from_utf8_lossy(input);
    let settings = read(&text);
    assert_eq!(settings, read(&text.replace('\n', "\r\n")));
    assert_eq!(settings, read(&format!("{text}\n[other]\nregion = elsewhere")));
});
