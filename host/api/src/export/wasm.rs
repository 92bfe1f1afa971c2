//! Puts an agent into the player's module, and makes a component of that with no imports. No compiler is involved.

use sandlot_contract::{Error, Result};
use sandlot_tensor::portable::Action;
use serde_json::json;
use wasm_encoder::{CodeSection, DataCountSection, DataSection, Function, FunctionSection, Module, RawSection};
use wasmparser::{Parser, Payload, TypeRef};
use wit_component::{ComponentEncoder, DecodedWasm, StringEncoding};

use super::model::Model;
use super::policy::Policy;

type Fallible<T> = std::result::Result<T, Box<dyn std::error::Error>>;

pub fn encode(policy: &Policy, player: &[u8]) -> Result<Vec<u8>> {
    let [greedy, exploring] = [Model::new(policy, false)?, Model::new(policy, true)?];
    let models = [&greedy, &exploring];
    if models
        .iter()
        .flat_map(|model| &model.program.steps)
        .any(|step| step.action == Action::Input("last_reward".into()))
    {
        return Err(Error::new("its actions depend on the last reward, which a scripted policy is not given")
            .help("use `--format onnx`"));
    }
    // The greedy and the exploring program mostly have the same weights, which are stored once.
    let (mut numbers, mut steps) = (greedy.program.numbers.clone(), exploring.program.steps.clone());
    let known =
        Vec::from_iter(
            greedy.program.steps.iter().filter_map(|step| {
                if let Action::Numbers(at) = step.action { Some(at..at + step.width) } else { None }
            }),
        );
    for step in &mut steps {
        let Action::Numbers(offset) = &mut step.action else { continue };
        let own = &exploring.program.numbers[*offset..][..step.width];
        *offset =
            known.iter().find(|range| numbers[(*range).clone()] == *own).map_or(numbers.len(), |range| range.start);
        numbers.extend(own.iter().filter(|_| *offset == numbers.len()).collect::<Vec<_>>());
    }
    let summary = format!("Trained for {} steps", policy.step);
    let mut agent = policy.spaces();
    agent["description"] = json!({ "format": 1, "name": policy.name(), "version": "1.0.0", "summary": summary, "kind": "scripted-policy" });
    if policy.raw.shows_state() {
        agent["description"]["abilities"] = json!(["model"]);
    }
    agent["state_bytes"] =
        json!(4 * models.iter().filter_map(|model| Some(model.program.steps[model.state?].width)).max().unwrap_or(0));
    agent["modes"] = [(&greedy, &greedy.program.steps), (&exploring, &steps)]
        .iter()
        .map(|(model, steps)| json!({ "steps": steps, "actions": model.actions, "state": model.state }))
        .collect();
    let json = agent.to_string();
    let payload = [&(json.len() as u32).to_le_bytes()[..], json.as_bytes(), bytemuck::cast_slice(&numbers)].concat();
    component(player, &payload).map_err(|error| Error::new(format!("{error:#}")))
}

fn component(player: &[u8], payload: &[u8]) -> Fallible<Vec<u8>> {
    let DecodedWasm::Component(mut resolve, world) = wit_component::decode(player)? else {
        return Err("the player is no component".into());
    };
    resolve.worlds[world].imports.clear();
    let modules = Parser::new(0).parse_all(player).filter_map(|section| match section {
        Ok(Payload::ModuleSection { unchecked_range, .. }) => player.get(unchecked_range),
        _ => None,
    });
    let mut module = seal(modules.max_by_key(|module| module.len()).ok_or("the player has no module")?, payload)?;
    wit_component::embed_component_metadata(&mut module, &resolve, world, StringEncoding::UTF8)?;
    Ok(ComponentEncoder::default().validate(true).module(&module)?.encode()?)
}

/// Replaces each of a module's imports by a function with the same number. Two of those give the payload; the rest,
/// which only a panic calls, trap.
fn seal(source: &[u8], payload: &[u8]) -> Fallible<Vec<u8>> {
    let sections = Parser::new(0).parse_all(source).collect::<std::result::Result<Vec<_>, _>>()?;
    let segments = sections
        .iter()
        .find_map(|section| if let Payload::DataSection(all) = section { Some(all.count()) } else { None })
        .unwrap_or(0);
    let (mut module, mut functions, mut code) = (Module::new(), FunctionSection::new(), CodeSection::new());
    for section in sections {
        match section {
            Payload::ImportSection(imports) => {
                for import in imports.into_imports() {
                    let (import, mut body) = (import?, Function::new([]));
                    let TypeRef::Func(kind) = import.ty else {
                        return Err("the player imports more than functions".into());
                    };
                    match import.name {
                        "agent-size" => body.instructions().i32_const(payload.len() as i32).end(),
                        "copy-agent" => body
                            .instructions()
                            .local_get(0)
                            .i32_const(0)
                            .i32_const(payload.len() as i32)
                            .memory_init(0, segments)
                            .end(),
                        _ => body.instructions().unreachable().end(),
                    };
                    functions.function(kind);
                    code.function(&body);
                }
            }
            Payload::FunctionSection(kinds) => {
                kinds.into_iter().try_for_each(|kind| kind.map(|kind| _ = functions.function(kind)))?;
                module.section(&functions);
            }
            Payload::CodeSectionEntry(body) => _ = code.raw(body.as_bytes()),
            Payload::DataSection(all) => {
                let mut data = DataSection::new();
                all.into_iter().try_for_each(|segment| segment.map(|segment| _ = data.raw(&source[segment.range])))?;
                module
                    .section(&DataCountSection { count: segments + 1 })
                    .section(&code)
                    .section(data.passive(payload.iter().copied()));
            }
            Payload::CodeSectionStart { .. } | Payload::DataCountSection { .. } | Payload::CustomSection(_) => {}
            other => other
                .as_section()
                .into_iter()
                .for_each(|(id, range)| _ = module.section(&RawSection { id, data: &source[range] })),
        }
    }
    Ok(module.finish())
}
