//! CRDs go back, and so do the objects of their kinds.

use serde_json::{Value as Json, json};

use crate::crds::{colour, declare_with_operator, widget, widgets};
use crate::losses::image;
use crate::rollbacks::declare_wave;
use crate::support::objects::{config_map, crd, deployment};
use crate::support::{Fate, Gateway, Helm, Project, unpacked};

/// An operator whose CRD has `fields`, and a release under `atomic` that sets each of them to red.
fn atomic_user(project: &Project, name: &str, fields: &[&str], image: &str) -> [Json; 2] {
    let mine = Json::from_iter(fields.iter().map(|field| (*field, "red")));
    let objects = [widget(project, "mine", mine), deployment("app", image)];
    let app = project.release(name, &objects, json!({"needs": ["operator"], "atomic": true, "timeout": 5}));
    [project.release("operator", &[widgets(project, fields)], json!({})), app]
}

with_each_helm! {
    fn a_crd_goes_back_but_for_the_fields_that_others_have_come_to_use(project: Project) {
        let deploy = |fields: &[&str], mine: Json| {
            project.write("charts/raw/crds/widgets.yaml", widgets(&project, fields));
            project.declare_app(&[widget(&project, "mine", mine)], json!({})).orch("apply --allow upgrade-crds").succeeds();
        };
        let has_fields = |fields: &[&str]| {
            let wanted = widgets(&project, fields);
            let live = project.get(&format!("crd/{}", wanted["metadata"]["name"].as_str().unwrap()));
            assert_eq!(live["spec"]["versions"], wanted["spec"]["versions"]);
        };
        deploy(&["colour"], json!({"colour": "red"}));
        deploy(&["shape"], json!({"shape": "round"}));
        project.orch("rollback").succeeds();
        has_fields(&["colour"]);
        assert_eq!(colour(&project, "mine"), "red");

        deploy(&["colour", "shape", "weight"], json!({"colour": "red", "shape": "flat"}));
        project.create(&widget(&project, "theirs", json!({"weight": "low"})));
        project.orch("rollback").succeeds().mentions("keeps weight, as that is in use (Widget/theirs)");
        has_fields(&["colour", "weight"]);
    }

    fn a_crd_has_its_field_back_before_the_object_of_another_release(project: Project) {
        let waves = json!([{"name": "all", "environments": "default", "gate": ["false"]}]);
        declare_with_operator(&project, &["colour"], json!({"colour": "red"})).orch("apply").succeeds();

        declare_with_operator(&project, &[], json!({})).write("orch.yaml", json!({"rollout": {"onFailure": "rollback", "waves": waves}}));
        project.orch("rollout --allow upgrade-crds,delete-data").exits(1).mentions("rolled");
        assert_eq!(colour(&project, "mine"), "red");

        project.orch("apply --allow upgrade-crds,delete-data").succeeds();
        assert_eq!(colour(&project, "mine"), Json::Null);
        project.orch("rollback").succeeds();
        assert_eq!(colour(&project, "mine"), "red");
    }

    fn a_crd_loses_a_new_field_after_the_object_of_another_release_and_an_edit_from_before_stays(project: Project) {
        let deploy = |fields: &[&str], mine: Json| {
            let app = project.release("app", &[widget(&project, "mine", mine)], json!({"needs": ["operator"]}));
            project.declare(&[project.release("operator", &[widgets(&project, fields)], json!({})), app]);
            project.orch("apply").succeeds();
        };
        deploy(&["colour", "legacy"], json!({"colour": "red"}));
        let group = format!("widgets.{}.example.com", project.namespace);
        project.kubectl(&format!(r#"patch {group}/mine --type merge --patch {{"colour":null}}"#)).succeeds();

        deploy(&["colour", "shape"], json!({"colour": "red", "shape": "round"}));
        project.orch("rollback").succeeds();
        assert_eq!(project.get(&format!("crd/{group}"))["spec"]["versions"], widgets(&project, &["colour", "legacy"])["spec"]["versions"]);
        assert_eq!(colour(&project, "mine"), Json::Null);
    }

    fn a_second_try_at_going_back_still_expects_the_crd_and_its_object_to_change(project: Project) {
        let mut project = project;
        let gateway = Gateway::in_front_of(&mut project);
        let red = json!({"colour": "red"});
        let deploy = |fields: &[&str], mine: &Json, is_apart: bool| {
            let [definition, mine] = [widgets(&project, fields), widget(&project, "mine", mine.clone())];
            let (first, second) = if is_apart { (vec![definition], vec![mine]) } else { (vec![definition, mine], vec![]) };
            let app = project.release("app", &second, json!({"needs": ["operator"]}));
            project.declare(&[project.release("operator", &first, json!({})), app]);
            project.orch("apply --allow delete-data,transfer,redeploy").succeeds();
        };
        let both = json!({"colour": "red", "shape": "round"});
        for (fields, mine, is_apart) in [(&[][..], &json!({}), true), (&["colour", "shape"], &both, true), (&[], &json!({}), false)] {
            deploy(&["colour"], &red, is_apart);
            deploy(fields, mine, is_apart);
            gateway.decide(|seen| if !seen.is_from_orch && seen.line.starts_with("PATCH") { Fate::Refused(403) } else { Fate::Passed });
            project.orch("rollback").exits(1);

            gateway.decide(|_| Fate::Passed);
            project.orch("rollback").succeeds();
            let crd = project.get(&format!("crd/widgets.{}.example.com", project.namespace));
            assert_eq!(crd["spec"]["versions"], widgets(&project, &["colour"])["spec"]["versions"]);
            assert_eq!(colour(&project, "mine"), "red", "{fields:?} {is_apart}");
        }
    }

    fn a_wave_goes_back_but_for_the_field_of_its_crd_that_others_have_come_to_use(project: Project) {
        let declare = |fields: &[&str], value| {
            declare_wave(&project, &[project.release("app", &[widgets(&project, fields), config_map("app", value)], json!({}))]);
        };
        declare(&[], "one");
        project.orch("apply").succeeds();
        declare(&["colour"], "two");
        project.write("theirs.json", widget(&project, "theirs", json!({"colour": "red"})));
        let gate = format!("until kubectl create --namespace {} --filename theirs.json; do sleep 1; done; false", project.namespace);
        let waves = json!([{"name": "all", "environments": "default", "gate": ["sh", "-c", gate]}]);
        project.write("orch.yaml", json!({"rollout": {"onFailure": "rollback", "waves": waves}}));

        project.orch("rollout").exits(1).mentions("keeps colour, as that is in use");
        assert_eq!([project.value("app"), colour(&project, "theirs")], ["one", "red"]);
    }

    fn a_crd_comes_back_with_the_object_of_its_own_release(project: Project) {
        let objects = [widgets(&project, &["colour"]), widget(&project, "mine", json!({"colour": "red"}))];
        project.declare_app(&objects, json!({})).orch("apply").succeeds();
        for settings in [json!({}), json!({"installed": false})] {
            project.declare_app(&[], settings).orch("apply").succeeds();
            project.orch("rollback").succeeds();
            assert_eq!(colour(&project, "mine"), "red");
        }
    }

    fn a_resource_that_atomic_could_not_give_its_field_gets_it_when_its_crd_goes_back(project: Project) {
        project.declare(&atomic_user(&project, "app", &["colour"], "app:1"));
        project.orch("apply --timeout 60").succeeds();

        declare_wave(&project, &atomic_user(&project, "app", &[], "broken"));
        project.orch("rollout --allow delete-data").exits(1).mentions("`atomic` is off");
        assert_eq!((colour(&project, "mine"), image(&project, "deployment/app")), ("red".into(), "app:1".into()));

        project.orch("apply --allow delete-data").exits(1);
        project.orch("rollback").succeeds();
        assert_eq!((colour(&project, "mine"), image(&project, "deployment/app")), ("red".into(), "app:1".into()));
    }

    fn a_resource_that_atomic_gives_back_without_a_field_gets_that_when_its_crd_goes_back(project: Project) {
        project.declare(&atomic_user(&project, "old", &["colour"], "app:1"));
        project.orch("apply --timeout 60").succeeds();

        declare_wave(&project, &atomic_user(&project, "new", &[], "broken"));
        project.orch("rollout --allow delete-data,transfer").exits(1);
        assert_eq!(colour(&project, "mine"), "red");

        project.orch("apply --allow delete-data,transfer").exits(1).mentions("Widget/mine: the cluster would drop colour");
        project.orch("rollback").succeeds();
        assert_eq!((colour(&project, "mine"), image(&project, "deployment/app")), ("red".into(), "app:1".into()));
    }

    fn a_crd_comes_back_with_the_object_of_a_release_that_was_yet_to_be_pruned(project: Project) {
        let operator = |objects: &[Json]| project.release("operator", objects, json!({}));
        let app = project.release("app", &[widget(&project, "mine", json!({"colour": "red"}))], json!({"needs": ["operator"]}));
        declare_wave(&project, &[operator(&[widgets(&project, &["colour"])]), app]);
        project.orch("apply").succeeds();

        declare_wave(&project, &[operator(&[config_map("other", "one")])]);
        project.orch("rollout --prune").exits(1).mentions("rolled");
        assert_eq!(colour(&project, "mine"), "red");
    }

    fn the_object_of_another_namespace_comes_back_though_the_journal_lacks_its_content(project: Project) {
        let annex = format!("{}-annex", project.namespace);
        let operator = |objects: &[Json]| project.release("operator", objects, json!({"namespace": annex}));
        let app = |colour: &str| {
            let mine = widget(&project, "mine", json!({"colour": colour}));
            project.release("app", &[mine], json!({"needs": [format!("{annex}/operator")]}))
        };
        declare_wave(&project, &[operator(&[widgets(&project, &["colour"])]), app("vermilion")]);
        project.orch("apply").succeeds();

        declare_wave(&project, &[operator(&[config_map("other", "one")])]);
        project.orch("rollout --prune").exits(1).mentions("without any edits by hand");
        assert_eq!(colour(&project, "mine"), "vermilion");
        let entries = project.get(&format!("secrets --selector owner=orch --namespace {annex}"));
        let journal = String::from_iter(entries["items"].as_array().unwrap().iter().map(|one| unpacked(&one["data"]["entry"])));
        assert!(journal.contains("mine") && !journal.contains("vermilion"), "{journal}");

        project.declare(&[operator(&[widgets(&project, &["colour"])]), app("blue")]).orch("apply").succeeds();
        assert_eq!(colour(&project, "mine"), "blue");
    }
}

#[test]
fn a_resource_that_has_changed_its_release_gets_back_the_field_that_its_crd_had_lost() {
    for has_operator in [false, true] {
        let project = Project::on_clusters(Helm::V4);
        let declare = |name: &str, fields: &[&str], mine: Json| {
            let releases = match has_operator {
                true => vec![
                    project.release("operator", &[widgets(&project, fields)], json!({})),
                    project.release(name, &[widget(&project, "mine", mine)], json!({"needs": ["operator"]})),
                ],
                false => {
                    project.write("charts/raw/crds/widgets.yaml", widgets(&project, fields));
                    vec![project.release(name, &[widget(&project, "mine", mine)], json!({}))]
                }
            };
            project.declare(&releases)
        };
        declare("old", &["colour"], json!({"colour": "red"})).orch("apply").succeeds();
        declare("new", &[], json!({})).write("orch.yaml", "moved: [{from: old, to: new}]");
        project.orch("apply --allow upgrade-crds,delete-data").succeeds();

        if has_operator {
            project.orch("rollback --selector name=new").exits(1).mentions("the cluster would drop colour");
            assert_eq!(project.history("new"), ["deployed"]);
        }
        project.orch("rollback").succeeds();
        assert_eq!(colour(&project, "mine"), "red", "{has_operator}");
    }
}

#[test]
fn going_back_without_a_field_takes_consent_once_and_the_field_follows_its_crd() {
    let project = Project::on_clusters(Helm::V3);
    let declare = |fields: &[&str], mine: Json| {
        let app = project.release("app", &[widget(&project, "mine", mine)], json!({"needs": ["operator"]}));
        project.declare(&[project.release("operator", &[widgets(&project, fields)], json!({})), app])
    };
    declare(&["colour"], json!({"colour": "red"})).orch("apply").succeeds();
    declare(&[], json!({})).orch("apply --allow delete-data").succeeds();

    project.orch("rollback --selector name=app").exits(1).mentions("--allow unchecked");
    project.orch("rollback --selector name=app --allow unchecked").succeeds();
    project.orch("rollback --selector name=app").succeeds().mentions("the object goes without");
    assert_eq!(project.history("app").len(), 3);
    project.orch("rollback").succeeds();
    assert_eq!(colour(&project, "mine"), "red");
}

#[test]
fn a_field_that_cannot_come_back_blocks_nothing_once_another_release_has_the_resource() {
    let project = Project::on_clusters(Helm::V4);
    let declare = |fields: &[&str], app: &[Json]| {
        let operator = project.release("operator", &[widgets(&project, fields)], json!({}));
        project.declare(&[operator, project.release("app", app, json!({"needs": ["operator"]}))])
    };
    declare(&["colour"], &[config_map("app", "one")]).orch("apply").succeeds();
    project.upgrade_with_helm("giver", &[widget(&project, "mine", json!({"colour": "red"}))]);
    let taken = widget(&project, "mine", json!({}));
    declare(&[], &[config_map("app", "two"), taken]).orch("apply --allow transfer,delete-data").succeeds();
    let mine = format!("widgets.{}.example.com/mine", project.namespace);
    project.kubectl(&format!("annotate --overwrite {mine} meta.helm.sh/release-name=other")).succeeds();

    project.orch("rollback --selector name=app").succeeds();
    assert_eq!((project.value("app"), project.exists(&mine)), ("one".into(), true));
}

#[test]
fn a_crd_goes_back_ahead_of_its_object_though_its_release_must_wait_for_a_third() {
    let project = Project::on_clusters(Helm::V4);
    let releases = |operator: &[Json], giver: &[Json], mine: Json| {
        [
            project.release("operator", operator, json!({})),
            project.release("giver", giver, json!({"needs": ["operator"]})),
            project.release("app", &[widget(&project, "mine", mine)], json!({"needs": ["giver"]})),
        ]
    };
    let moved = config_map("moved", "one");
    let former = releases(&[widgets(&project, &["colour"])], std::slice::from_ref(&moved), json!({"colour": "red"}));
    project.declare(&former).orch("apply").succeeds();

    declare_wave(&project, &releases(&[widgets(&project, &[]), moved], &[config_map("other", "one")], json!({})));
    project.orch("rollout --allow transfer,delete-data").exits(1).omits("cannot roll back");
    assert_eq!([colour(&project, "mine"), project.value("moved")], ["red", "one"]);
}

#[test]
fn a_crd_goes_back_but_for_the_short_name_and_label_that_someone_has_given_it_since_the_run() {
    // The former object needs its field back before helm, and the new field goes after it.
    for (before, after) in [("colour", "shape"), ("size", "colour")] {
        let project = Project::on_clusters(Helm::V4);
        let crd = format!("crd/widgets.{}.example.com", project.namespace);
        for field in [before, after] {
            project.write("charts/raw/crds/widgets.yaml", widgets(&project, &[field]));
            project.declare_app(&[widget(&project, "mine", json!({field: "red"}))], json!({}));
            project.orch("apply --allow upgrade-crds,delete-data").succeeds();
            project.kubectl(&format!("label --overwrite {crd} team=red")).succeeds();
        }
        let patch = json!({"metadata": {"labels": {"team": "blue"}}, "spec": {"names": {"shortNames": ["wg"]}}});
        project.kubectl(&format!("patch {crd} --type merge --patch {patch}")).succeeds();

        project.orch("rollback").succeeds().mentions("keeps spec.names, as someone else has changed that");
        let live = project.get(&crd);
        assert_eq!(live["metadata"]["labels"]["team"], "blue");
        assert_eq!(live["spec"]["names"]["shortNames"], json!(["wg"]));
        let fields = &live["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"];
        assert_eq!([before, after].map(|field| fields[field].is_object()), [true, false], "{before}");
    }
}

#[test]
fn a_release_is_not_skipped_once_its_crd_has_gone_back() {
    let project = Project::on_clusters(Helm::V4);
    declare_with_operator(&project, &[], json!({})).orch("apply").succeeds();
    declare_with_operator(&project, &["colour"], json!({"colour": "red"}))
        .orch("apply --allow upgrade-crds")
        .succeeds();
    project.orch("rollback").succeeds();
    project.orch("apply --allow upgrade-crds,redeploy").succeeds();
    assert_eq!(colour(&project, "mine"), "red");
}

#[test]
fn a_crd_that_a_run_has_only_updated_goes_back_whatever_revision_has_followed() {
    let project = Project::on_clusters(Helm::V4);
    declare_with_operator(&project, &[], json!({})).orch("apply").succeeds();
    let red = json!({"colour": "red"});
    declare_with_operator(&project, &["colour"], red).orch("apply --allow upgrade-crds").succeeds();
    project.helm("upgrade operator ./charts/operator").succeeds();

    project.orch("rollback").succeeds();
    let crd = project.get(&format!("crd/widgets.{}.example.com", project.namespace));
    assert_eq!(crd["spec"]["versions"], widgets(&project, &[])["spec"]["versions"]);
    assert_eq!((colour(&project, "mine"), project.history("operator").len()), (Json::Null, 2));
}

#[test]
fn a_crd_loses_a_new_field_with_the_object_that_the_same_release_gives_back() {
    let project = Project::on_clusters(Helm::V4);
    project.create(&widgets(&project, &[]));
    let crd = format!("crd/widgets.{}.example.com", project.namespace);
    project.kubectl(&format!("wait --for condition=Established {crd}")).succeeds();
    project.create(&widget(&project, "mine", json!({"size": "big"})));
    project.write("charts/raw/crds/widgets.yaml", widgets(&project, &["colour"]));
    project.declare_app(&[widget(&project, "mine", json!({"size": "big", "colour": "red"}))], json!({}));
    project.orch("apply --allow adopt,upgrade-crds").succeeds();

    project.orch("rollback").succeeds();
    assert_eq!(project.get(&crd)["spec"]["versions"], widgets(&project, &[])["spec"]["versions"]);
}

#[test]
fn atomic_leaves_a_crd_the_field_that_came_into_use_while_helm_waited() {
    let project = Project::on_clusters(Helm::V4);
    let declare =
        |fields: &[&str], more: Json| project.declare_app(&[widgets(&project, fields), more], json!({"atomic": true}));
    declare(&[], config_map("app", "one")).orch("apply").succeeds();

    project.write("theirs.json", widget(&project, "theirs", json!({"colour": "red"})));
    let create =
        format!("until kubectl create --namespace {} --filename theirs.json; do sleep 1; done", project.namespace);
    let user = project.command("sh").args(["-c", &create]).spawn();
    declare(&["colour"], deployment("app", "broken")).orch("apply --timeout 10").exits(1).mentions("keeps colour");
    user.unwrap().wait().unwrap();
    assert_eq!([project.value("app"), colour(&project, "theirs")], ["one", "red"]);
}

#[test]
fn a_release_goes_back_without_its_crd_if_that_stores_a_new_version() {
    let project = Project::on_clusters(Helm::V4);
    let (former, mut later) = (widgets(&project, &[]), widgets(&project, &[]));
    let [mut v1, mut v2] = [(); 2].map(|()| former["spec"]["versions"][0].clone());
    (v1["storage"], v2["name"]) = (false.into(), "v2".into());
    later["spec"]["versions"] = json!([v1, v2]);
    project.declare_app(&[former, config_map("app", "one")], json!({})).orch("apply").succeeds();

    declare_wave(&project, &[project.release("app", &[later.clone(), config_map("app", "two")], json!({}))]);
    project.orch("rollout").exits(1).mentions("since its version v2 is in use");
    assert_eq!(project.value("app"), "one");

    project.orch("apply").succeeds();
    project.orch("rollback").succeeds();
    assert_eq!(project.value("app"), "one");

    // The former objects would be stored without their fields.
    let mut v3 = crd("", "v3", "shape")["spec"]["versions"][0].take();
    (v3["storage"], later["spec"]["versions"][1]["storage"]) = (true.into(), false.into());
    later["spec"]["versions"].as_array_mut().unwrap().push(v3);
    project.declare_app(&[later, config_map("app", "three")], json!({})).orch("apply").succeeds();
    project.orch("rollback").exits(1).mentions("in its version v3, and so cannot get back size");
    assert_eq!(project.value("app"), "three");
}

#[test]
fn a_crd_loses_a_new_rule_before_the_object_of_another_release_goes_back() {
    for rule in [json!({"required": ["shape"]}), json!({"properties": {"colour": {"minLength": 4}}})] {
        let project = Project::on_clusters(Helm::V4);
        declare_with_operator(&project, &["colour"], json!({"colour": "red"})).orch("apply").succeeds();

        let mut strict = widgets(&project, &["colour", "shape"]);
        json_patch::merge(&mut strict["spec"]["versions"][0]["schema"]["openAPIV3Schema"], &rule);
        declare_with_operator(&project, &[], json!({"colour": "blue", "shape": "round"}));
        project.write("charts/operator/crds/widgets.yaml", strict).orch("apply --allow upgrade-crds").succeeds();
        project.orch("rollback").succeeds();
        assert_eq!(colour(&project, "mine"), "red", "{rule}");
    }
}
