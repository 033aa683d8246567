//! The choice of a proxy, for servers that a test must not try to reach.

#[path = "../../../src/cli/flags/proxy.rs"]
mod rules;

use rules::{choose, tidied_no_proxy};

fn proxy(server: &str, proxy_url: Option<&str>, variables: &[(&str, &str)]) -> Option<String> {
    let variable = |name: &str| {
        variables.iter().find(|(set, _)| *set == name).map(|(_, value)| value.to_string())
    };
    choose(&server.parse().unwrap(), proxy_url, variable).unwrap().map(|url| url.to_string())
}

#[test]
fn no_proxy_is_read_as_go_reads_it() {
    for (server, no_proxy, is_direct) in [
        ("api.corp.test", "", false),
        ("api.corp.test", "corp.test", true),
        ("api.corp.test", "a, .CORP.test ,", true),
        ("api.corp.test", "*.corp.test", true),
        ("api.corp.test", "a,*", true),
        ("api.corp.test", "orp.test", false),
        ("corp.test", ".corp.test", false),
        ("corp.test", "corp.test:443", true),
        ("corp.test:6443", "corp.test:443", false),
        ("192.0.2.7", "192.0.2.0/24", true),
        ("192.0.2.7", "192.0.2.8,2.7", false),
        ("192.0.2.7:6443", "192.0.2.7:6443", true),
        ("[2001:db8::1]:6443", "2001:db8::/32", true),
        ("[2001:db8::1]", "2001:db8::1", true),
        ("localhost:6443", "", true),
        ("127.0.0.2", "", true),
        ("[::1]", "", true),
    ] {
        let variables = [("https_proxy", "proxy.test:3128"), ("NO_PROXY", no_proxy)];
        let expected = (!is_direct).then_some("http://proxy.test:3128/");
        let chosen = proxy(&format!("https://{server}"), None, &variables);
        assert_eq!(chosen.as_deref(), expected, "{server} with {no_proxy:?}");
    }
}

#[test]
fn the_kubeconfig_comes_first_and_the_scheme_picks_the_variable() {
    let variables = [("HTTPS_PROXY", "http://secure"), ("HTTP_PROXY", "http://plain")];
    assert_eq!(proxy("http://api.test", None, &variables).unwrap(), "http://plain/");
    assert_eq!(proxy("http://api.test", None, &variables[..1]), None);
    let own = proxy("https://api.test", Some("socks5://own:1"), &[("NO_PROXY", "*")]);
    assert_eq!(own.unwrap(), "socks5://own:1/");
}

#[test]
fn only_entries_that_name_nothing_are_taken_out_of_no_proxy() {
    assert_eq!(tidied_no_proxy(".corp.test, 192.0.2.0/24,::1"), None);
    assert_eq!(tidied_no_proxy(",a.test,<local>,::1,").unwrap(), "a.test,::1");
    assert_eq!(tidied_no_proxy("a.test,*").unwrap(), "*");
}
