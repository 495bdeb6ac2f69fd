//! The decimal places that Dataverse keeps of money, which are seldom those of its column.

use landfall_core::Result;
use serde::Deserialize;

use super::Dataverse;
use super::definitions::Collection;
use super::entity::Entity;
use crate::sink::remote::{CURRENCY, Coding, Currencies, Field};

#[derive(Deserialize)]
struct Organization {
    pricingdecimalprecision: Option<usize>,
    #[serde(rename = "_basecurrencyid_value")]
    base_currency: Option<String>,
}

#[derive(Deserialize)]
struct Currency {
    transactioncurrencyid: String,
    currencyprecision: usize,
}

impl Dataverse {
    /// Gives money columns their places. One keeps its own if the user may not read the others.
    pub(super) async fn add_precisions(&self, entity: &Entity, fields: &mut [Field]) -> Result<Currencies> {
        let source = |field: &Field| {
            entity.attributes.iter().find(|attribute| attribute.logical_name == field.def.name)?.precision_source
        };
        if !fields.iter().any(|field| field.def.name == CURRENCY) || !fields.iter().any(|field| source(field) > Some(0))
        {
            return Ok(Currencies::default());
        }
        let organizations = self.url("organizations?$select=pricingdecimalprecision,_basecurrencyid_value")?;
        let currencies = self.url("transactioncurrencies?$select=transactioncurrencyid,currencyprecision")?;
        let (organizations, currencies) = futures::try_join!(
            self.service.json_if_allowed::<Collection<Organization>>(&organizations),
            self.service.json_if_allowed::<Collection<Currency>>(&currencies),
        )?;
        let organization = organizations.and_then(|mut found| found.value.pop());
        let pricing = organization.as_ref().and_then(|organization| organization.pricingdecimalprecision);
        for field in fields {
            match (source(field), &field.coding, pricing) {
                (Some(1), _, Some(places)) => field.coding = Coding::Places(places),
                (Some(2), Coding::Places(own), _) => field.coding = Coding::Money(*own),
                _ => {}
            }
        }
        let currencies = currencies.into_iter().flat_map(|found| found.value);
        Ok(Currencies {
            places: currencies.map(|currency| (currency.transactioncurrencyid, currency.currencyprecision)).collect(),
            base: organization.and_then(|organization| organization.base_currency),
        })
    }
}
