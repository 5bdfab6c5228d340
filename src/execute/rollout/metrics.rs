//! Asks Prometheus the queries under a wave's `watch`.

use std::sync::Arc;
use std::time::Duration;

use futures::future::{pending, try_join_all};
use serde_json::Value as Json;

use crate::diagnostic::{Diagnostic, Kind, Result};
use crate::fetch::web::{Request, Web, bearer, parse_url};
use crate::fetch::{Identity, Outside, Pem, Tls};
use crate::plan::wave::Limits;
use crate::project::Services;
use crate::project::config::Watch;
use crate::state::field::Field;

const USUAL_PAUSE: Duration = Duration::from_secs(30);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);

pub struct Metrics {
    web: Web,
    queries: Vec<(Watch, Request)>,
}

impl Metrics {
    /// Resolves the tokens.
    pub async fn new(services: &Arc<Services>, watches: &[Watch]) -> Result<Self> {
        let watches = watches.to_vec();
        let prepare = move |services: &Services| {
            watches.into_iter().map(|watch| Ok((watch.clone(), request(services, &watch)?))).collect()
        };
        let queries = services.compute(prepare).await.map_err(unknown)?;
        let (surroundings, cancel) = (services.surroundings.clone(), services.cancel.clone());
        Ok(Self { web: Web::new(Outside { surroundings, runtime: services.runtime.clone(), cancel }), queries })
    }

    /// Ends only with a failure.
    pub async fn watch(&self) -> Diagnostic {
        match try_join_all(self.queries.iter().map(|(watch, request)| self.keep_asking(watch, request))).await {
            Err(error) => error,
            Ok(_) => pending().await,
        }
    }

    pub async fn look_last(&self) -> Result<()> {
        try_join_all(self.queries.iter().map(|(watch, request)| self.ask(watch, request))).await.map(drop)
    }

    async fn keep_asking(&self, watch: &Watch, request: &Request) -> Result<()> {
        loop {
            self.ask(watch, request).await?;
            tokio::time::sleep(watch.every.map_or(USUAL_PAUSE, |every| every.0.max(SHORTEST_PAUSE))).await;
        }
    }

    async fn ask(&self, watch: &Watch, request: &Request) -> Result<()> {
        let query = &watch.query;
        let samples = self
            .samples(request)
            .await
            .map_err(|error| unknown(error.context(format_args!("cannot ask for `{query}`"))));
        let limits = Limits { min: watch.min.map(|min| min.0), max: watch.max.map(|max| max.0) };
        let fault = limits.fault_of(&samples.map_err(|error| error.at(&query.origin))?);
        fault.map_or(Ok(()), |fault| Err(Diagnostic::new(format!("`{query}` {fault}")).at(&query.origin)))
    }

    async fn samples(&self, request: &Request) -> Result<Vec<(String, f64)>> {
        let reply = self.web.exchange(request, &|_, _| {}).await?;
        let body: Json = serde_json::from_slice(&reply.body).unwrap_or_default();
        if !reply.status.is_success() {
            return Err(request.refusal(reply.status).note(body["error"].as_str().unwrap_or_default()));
        }
        samples_in(&body).ok_or_else(|| {
            Diagnostic::new("the answer is no number and no vector of Prometheus")
                .hint("check the address and the query")
        })
    }
}

/// Nothing is known of the wave, so it is not rolled back.
fn unknown(error: Diagnostic) -> Diagnostic {
    if error.is_cancellation() { error } else { error.of_kind(Kind::Unreadable) }
}

fn request(services: &Services, watch: &Watch) -> Result<Request> {
    let folder = services.surroundings.folder.join(&services.config.folder);
    let mut url = parse_url(&watch.prometheus).map_err(|error| error.at(&watch.prometheus.origin))?;
    url.set_path(&format!("{}/api/v1/query", url.path().trim_end_matches('/')));
    url.query_pairs_mut().append_pair("query", &watch.query);

    let file = |name: &String| (!name.is_empty()).then(|| folder.join(name));
    let mut files = [&watch.ca_file, &watch.cert_file, &watch.key_file].into_iter().filter_map(file);
    if let Some(missing) = files.find(|path| !path.exists()) {
        let error = Diagnostic::new(format!("{} does not exist", missing.display())).at(&watch.prometheus.origin);
        return Err(error.hint("its path starts at the folder of orch.yaml"));
    }

    let tls = Tls {
        authorities: Vec::from_iter(file(&watch.ca_file).map(Pem::File)),
        identity: file(&watch.cert_file).zip(file(&watch.key_file)).map(Identity::of_files),
        ..Tls::default()
    };
    let mut request = Request { tls, ..Request::get(url) };
    if !watch.token.is_empty() {
        let token = services.world.secrets.resolve(&watch.token.encode(), &folder, &Default::default())?;
        let token = token.text().unwrap_or_default();
        if token.trim().is_empty() {
            return Err(Diagnostic::new("the token is empty").at(&watch.token.origin).hint("check what it refers to"));
        }
        request.credentials = vec![bearer(token.trim())];
    }
    Ok(request)
}

/// Each with the labels of its series.
fn samples_in(body: &Json) -> Option<Vec<(String, f64)>> {
    let number = |sample: &Json| sample[1].as_str()?.parse::<f64>().ok();
    let of_series = |series: &Json| {
        let labels = series["metric"].as_object().into_iter().flatten().map(|(name, value)| format!("{name}={value}"));
        Some((Vec::from_iter(labels).join(", "), number(&series["value"])?))
    };
    let data = Some(&body["data"]).filter(|_| body["status"] == "success")?;
    match data["resultType"].as_str()? {
        "scalar" => Some(vec![(String::new(), number(&data["result"])?)]),
        "vector" => data["result"].as_array()?.iter().map(of_series).collect(),
        _ => None,
    }
}
