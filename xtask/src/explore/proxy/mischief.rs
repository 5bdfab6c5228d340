//! Counts a run's requests, and says which of them come to harm.

use super::http::Request;
use crate::explore::model::{Fault, Harm, Moment, Requests};

#[derive(Default)]
pub struct Mischief {
    waiting: Vec<Fault>,
    /// Each fault that has begun, with the address that it clings to.
    lasting: Vec<(Fault, String)>,
    /// At this request the proxy halts, so that the run can be killed, frozen or raced.
    halt: Option<Moment>,
    /// For each kind of [`Requests`].
    counts: [u32; 3],
    pub strikes: Vec<Strike>,
}

/// One request that came to harm.
#[derive(Clone)]
pub struct Strike {
    pub harm: Harm,
    pub address: String,
    pub is_read_by_orch: bool,
    /// An earlier request has met the same fault.
    pub is_repeat: bool,
}

pub struct Fate {
    pub halts: bool,
    pub harm: Option<Harm>,
}

impl Mischief {
    pub fn new(faults: &[Fault], halt: Option<Moment>) -> Self {
        Self { waiting: faults.to_vec(), halt, ..Self::default() }
    }

    pub fn fate(&mut self, request: &Request) -> Fate {
        let is_late = self.counts[Requests::Writes as usize] > 0;
        let is_among = [true, request.is_write(), is_late && request.is_by_orch() && request.method == "GET"];
        for (count, is_among) in self.counts.iter_mut().zip(is_among) {
            *count += u32::from(is_among);
        }
        let counts = self.counts;
        let is_due =
            |moment: &Moment| is_among[moment.among as usize] && counts[moment.among as usize] >= moment.number;

        let address = format!("{} {}", request.method, request.path());
        let clings = |(fault, at): &(Fault, String)| *at == address || fault.harm == Harm::ExpiredToken;
        let repeated = self.lasting.iter().position(clings);
        let place = repeated.or_else(|| {
            let due = self.waiting.iter().position(|fault| is_due(&fault.moment))?;
            self.lasting.push((self.waiting.remove(due), address.clone()));
            Some(self.lasting.len() - 1)
        });

        let harm = place.map(|place| self.lasting[place].0.harm);
        if let Some((place, harm)) = place.zip(harm) {
            let is_read_by_orch = request.is_by_orch() && request.method == "GET";
            self.strikes.push(Strike { harm, address, is_read_by_orch, is_repeat: repeated.is_some() });
            self.lasting[place].0.times -= 1;
            self.lasting.retain(|(fault, _)| fault.times > 0);
        }
        Fate { halts: self.halt.take_if(|moment| is_due(moment)).is_some(), harm }
    }
}
