//! Where the API server keeps an object.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

use super::ObjectRef;

#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    /// With no namespace if its kind has none.
    pub id: ObjectRef,
    pub api_version: String,
    pub plural: String,
}

impl Address {
    /// Of the CRD that defines its kind, if one does.
    pub fn crd(&self) -> Self {
        Self::of::<CustomResourceDefinition>("", &format!("{}.{}", self.plural, self.id.group))
    }

    /// `namespace` is empty for a kind that has none.
    pub fn of<K: k8s_openapi::Resource>(namespace: &str, name: &str) -> Self {
        let [group, kind, namespace, name] = [K::GROUP, K::KIND, namespace, name].map(str::to_owned);
        let id = ObjectRef { namespace, name, kind, group };
        Self { id, api_version: K::API_VERSION.to_owned(), plural: K::URL_PATH_SEGMENT.to_owned() }
    }

    pub fn namespace(name: &str) -> Self {
        Self::of::<k8s_openapi::api::core::v1::Namespace>("", name)
    }
}
