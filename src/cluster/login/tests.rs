use std::sync::atomic::{AtomicUsize, Ordering};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Value as Json, json};

use super::*;
use crate::cluster::Access;
use crate::cluster::route::Kubeconfigs;
use crate::fetch::testing::{Bench, Site};

fn bench(user: Json) -> Bench {
    let mut bench = Bench::new();
    let extension = json!({"name": "client.authentication.k8s.io/exec", "extension": {"audience": "east"}});
    let context = |name| json!({"name": name, "context": {"cluster": "east", "user": "me"}});
    let config = json!({
        "contexts": [context("one"), context("two")],
        "clusters": [{"name": "east", "cluster": {"server": "https://127.0.0.1:1", "extensions": [extension]}}],
        "users": [{"name": "me", "user": user}],
    });
    bench.write("kubeconfig", &config.to_string());
    bench.set("KUBECONFIG", "kubeconfig");
    bench
}

fn login(bench: &Bench, context: &str) -> Login {
    Login::new(Kubeconfigs::new(bench.surroundings.clone()).route(&Access::context(context)).unwrap())
}

async fn header(login: &Login) -> String {
    login.credentials(None).await.unwrap().authorization.clone().unwrap()
}

/// Its token is the number of its run, and `$MORE` is added to its status.
fn plugin(more: &str) -> Json {
    let script = r#"echo "$KUBERNETES_EXEC_INFO" >> runs; echo "{\"status\": {\"token\": \"t$(wc -l < runs | tr -d ' ')\"$MORE}}""#;
    let env = [json!({"name": "MORE", "value": more})];
    let version = "client.authentication.k8s.io/v1";
    json!({"apiVersion": version, "command": "sh", "args": ["-c", script], "env": env, "interactiveMode": "Never", "provideClusterInfo": true})
}

#[tokio::test]
async fn a_plugin_runs_once_for_a_cluster_and_once_more_for_all_who_were_refused() {
    let bench = bench(json!({"exec": plugin("")}));
    let one = login(&bench, "one");
    let two = login(&bench, "two");
    assert_eq!([header(&one).await, header(&two).await], ["Bearer t1"; 2]);

    let refused = one.credentials(None).await.unwrap();
    for login in [&one, &two] {
        assert_eq!(login.credentials(Some(&refused)).await.unwrap().authorization.as_deref(), Some("Bearer t2"));
    }
    let told: Json = serde_json::from_str(&bench.sh("head -1 runs")).unwrap();
    let cluster = json!({"server": "https://127.0.0.1:1", "config": {"audience": "east"}});
    assert_eq!(told["spec"], json!({"interactive": false, "cluster": cluster}));
}

#[tokio::test]
async fn a_plugin_runs_again_at_expiry_but_not_for_a_token_that_is_born_expired() {
    let bench = bench(json!({"exec": plugin(r#", "expirationTimestamp": "2001-01-01T00:00:00Z""#)}));
    let login = login(&bench, "one");
    assert_eq!([header(&login).await, header(&login).await], ["Bearer t1"; 2]);

    let expired = Credentials { expires: Some(Timestamp::now()), ..Credentials::default() };
    *login.latest.lock().await = Some((Ok(Arc::new(expired)), Instant::now()));
    assert_eq!(header(&login).await, "Bearer t2");
}

#[tokio::test]
async fn a_token_file_wins_over_a_token_and_a_plugin_and_is_read_again_after_a_refusal() {
    let bench = bench(json!({"token": "inline", "tokenFile": "token", "exec": plugin("")}));
    let login = login(&bench, "one");
    let refused = login.credentials(None).await.unwrap();
    assert_eq!(refused.authorization.as_deref(), Some("Bearer inline"));

    bench.write("token", "rotated\r\n");
    assert_eq!(login.credentials(Some(&refused)).await.unwrap().authorization.as_deref(), Some("Bearer rotated"));
}

#[tokio::test]
async fn no_credentials_go_to_a_server_without_tls() {
    let mut bench = bench(json!({"token": "inline"}));
    bench.set("HELM_KUBEAPISERVER", "http://127.0.0.1:1");
    assert_eq!(login(&bench, "one").credentials(None).await.unwrap().authorization, None);
}

#[tokio::test]
async fn a_refresh_token_is_spent_once_and_its_successor_is_saved() {
    let id_token = |end: i64| format!("e30.{}.x", URL_SAFE_NO_PAD.encode(json!({"exp": end}).to_string()));
    let fresh = id_token(4_000_000_000);
    let granted = json!({"id_token": fresh, "refresh_token": "second-ruff"});
    let grants = Arc::new(AtomicUsize::new(0));
    let counted = grants.clone();
    let issuer = Site::new(move |path, head| {
        let host = head.lines().find_map(|line| line.strip_prefix("host: ")).unwrap();
        match path {
            // This issuer wants the client's login in the form.
            "/token" if head.contains("authorization") => ("401 No".into(), Vec::new()),
            "/token" => {
                counted.fetch_add(1, Ordering::Relaxed);
                ("200 OK".into(), granted.to_string().into())
            }
            _ => ("200 OK".into(), json!({"token_endpoint": format!("http://{host}/token")}).to_string().into()),
        }
    });
    let config =
        json!({"idp-issuer-url": issuer.url, "client-id": "c", "id-token": id_token(1), "refresh-token": "first-ruff"});
    let bench = bench(json!({"auth-provider": {"name": "oidc", "config": config}}));

    let one = login(&bench, "one");
    let two = login(&bench, "two");
    assert_eq!(tokio::join!(header(&one), header(&two)), (format!("Bearer {fresh}"), format!("Bearer {fresh}")));
    assert_eq!(grants.load(Ordering::Relaxed), 1);

    let saved = login(&bench, "one").route;
    assert_eq!(saved.user.auth_provider.as_ref().unwrap().config["refresh-token"], "second-ruff");
    assert_eq!(saved.key, one.route.key);
}
