//! Which of a chart's questions to the cluster a saved plan cannot bind, as its own changes may alter the answer.

use crate::manifest::ObjectRef;
use crate::plan::Effects;

/// What the other releases of the plan do on the cluster of one.
pub struct OwnChanges<'a>(pub Vec<&'a Effects>);

impl OwnChanges<'_> {
    /// `may_find` tells whether a `lookup` of the chart could give an object.
    pub fn explain_lookups(&self, may_find: impl Fn(&ObjectRef) -> bool) -> bool {
        self.0.iter().flat_map(|of| [&of.creates, &of.changes, &of.deletes]).flatten().any(may_find)
    }

    /// `may_ask_for` tells whether the chart asks if the cluster serves an API group.
    pub fn explain_apis(&self, may_ask_for: impl Fn(&str) -> bool) -> bool {
        let coming = self.0.iter().flat_map(|of| &of.kinds).map(|(group, _)| group.as_str());
        let going = self.0.iter().flat_map(|of| &of.deletes).filter(|object| object.is_crd());
        coming.chain(going.filter_map(|crd| Some(crd.name.split_once('.')?.1))).any(may_ask_for)
    }
}
