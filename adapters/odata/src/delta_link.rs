//! A delta link as it is stored.

use landfall_http::Url;

/// The options of a URL's query, each as it is spelt and as its name and value.
fn options(url: &Url) -> impl Iterator<Item = (&str, (String, String))> {
    let spelt = url.query().unwrap_or_default().split('&').filter(|option| !option.is_empty());
    spelt.zip(url.query_pairs().into_owned())
}

fn with_query<'a>(mut url: Url, options: impl Iterator<Item = &'a str>) -> Url {
    url.set_query(Some(&*options.collect::<Vec<_>>().join("&")).filter(|query| !query.is_empty()));
    url
}

/// The origin is left out, so that stored state can never send a request elsewhere. So are the values of the options
/// that it repeats from the source's `own` URL, which can be secrets.
pub(crate) fn token_of(link: &Url, own: &Url) -> String {
    let kept = options(link).map(|(spelt, option)| match options(own).any(|(_, other)| other == option) {
        true => spelt.split('=').next().unwrap_or(spelt),
        false => spelt,
    });
    with_query(link.clone(), kept)[url::Position::BeforePath..].into()
}

pub(crate) fn link_of(token: &str, own: &Url) -> Option<Url> {
    let link = own.join(token).ok()?;
    let whole = options(&link).map(|(spelt, (name, _))| {
        options(own).find(|(_, (other, _))| *other == name && !spelt.contains('=')).map_or(spelt, |(spelt, _)| spelt)
    });
    Some(with_query(link.clone(), whole))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_in_the_url_is_not_stored_but_is_sent() {
        let own = Url::parse("https://shop.example/Orders?code=s%2Fcret").unwrap();
        let link = own.join("Orders?code=s%2Fcret&$deltatoken=1%202").unwrap();
        assert_eq!(token_of(&link, &own), "/Orders?code&$deltatoken=1%202");
        assert_eq!(link_of(&token_of(&link, &own), &own), Some(link));
    }
}
