use super::*;
use crate::fetch::testing::free_port;

#[test]
fn a_real_vault_is_read_with_each_kind_of_login() {
    let (mut bench, port) = (Bench::new(), free_port());
    bench.start(
        &format!("vault server -dev -dev-no-store-token -dev-root-token-id=root -dev-listen-address=127.0.0.1:{port}"),
        port,
    );
    bench.set("VAULT_ADDR", &format!("http://127.0.0.1:{port}"));
    bench.set("VAULT_TOKEN", "root");
    bench.write("policy", r#"path "secret/data/*" { capabilities = ["read"] }"#);
    let ids = bench.sh("for try in $(seq 100); do vault kv put secret/db password=first-plover >/dev/null && break; sleep 0.2; done
        { vault kv put secret/db password=second-plover coded=YXZvY2V0
          vault secrets enable -path=team/old -version=1 kv; vault kv put team/old/db password=old-plover
          vault secrets enable -path=team/new -version=2 kv
          vault policy write reader policy; vault auth enable approle; vault auth enable userpass
          vault write auth/approle/role/ci policies=reader secret_id_num_uses=1
          vault write auth/userpass/users/ci policies=reader password=user-plover
          vault kv put secret/other password=other-plover; vault kv put team/new/db password=new-plover; } >/dev/null
        vault read -field=role_id auth/approle/role/ci/role-id; echo; vault write -f -field=secret_id auth/approle/role/ci/secret-id");
    let root = secrets(&bench);
    let written = [
        "secret/db#/password",
        "secret/db?version=1#/password",
        "secret/db/coded?decode=base64",
        "team/old/db/password",
        "team/new/db#/password",
    ];
    assert_eq!(
        resolve(&root, written.map(|path| format!("ref+vault://{path}")).to_vec()).unwrap(),
        json!(["second-plover", "first-plover", "avocet", "old-plover", "new-plover"])
    );
    assert!(refusal(&root, "ref+vault://secret/ghost#/a").contains("no secret at `secret/ghost`"));

    bench.set("VAULT_TOKEN", "");
    bench.set("PASSWORD", "user-plover");
    let by_password = "ref+vault://secret/db?auth_method=userpass&username=ci&password_env=PASSWORD#/password";
    assert_eq!(resolve(&secrets(&bench), by_password).unwrap(), json!("second-plover"));
    assert!(refusal(&secrets(&bench), "ref+vault://secret/db#/password").contains("403"));

    // The secret id works once, so this passes only with one login.
    let (role, secret) = ids.split_once('\n').unwrap();
    [("VAULT_AUTH_METHOD", "approle"), ("VAULT_ROLE_ID", role), ("VAULT_SECRET_ID", secret)]
        .iter()
        .for_each(|(name, value)| bench.set(name, value));
    let by_role = secrets(&bench);
    let both = resolve(&by_role, vec!["ref+vault://secret/db#/password", "ref+vault://secret/other#/password"]);
    assert_eq!(both.unwrap(), json!(["second-plover", "other-plover"]));
    assert!(refusal(&by_role, "ref+vault://team/old/db#/password").contains("403"));
    assert!(refusal(&secrets(&bench), "ref+vault://secret/db#/password").contains("the login failed"));
}

#[test]
fn the_namespace_is_sent_and_the_token_does_not_follow_a_redirect_to_another_host() {
    let other = Site::new(|_, _| ("200 OK".into(), br#"{"data": {"key": "redshank"}}"#.into()));
    let target = other.url.clone();
    let first = Site::new(move |path, _| (format!("307 Moved\r\nlocation: {target}{path}"), Vec::new()));
    let mut bench = Bench::new();
    bench.set("VAULT_TOKEN", "token-1");
    let reference = format!("ref+vault://kv/a?address={}&namespace=team#/key", first.url);
    assert_eq!(resolve(&secrets(&bench), reference).unwrap(), json!("redshank"));
    assert!(
        first
            .heads()
            .iter()
            .all(|head| head.contains("x-vault-token: token-1") && head.contains("x-vault-namespace: team"))
    );
    assert!(other.heads().iter().all(|head| !head.contains("token-1")));
}

#[test]
fn a_dead_server_is_an_error_that_names_the_reference() {
    let reference = format!("ref+vault://kv/a?address=http://127.0.0.1:{}#/key", free_port());
    let error = refusal(&secrets(&Bench::new()), &reference);
    assert!(error.contains(&reference) && error.contains("cannot reach"), "{error}");
}
