//! What one view takes over from the one before it.

use serde_json::json;
use shardmap::engine::{protocol::View, spec::Placement, status::Step};

use crate::migration::map::{Map, ring};

#[test]
fn a_migration_unfolds_its_new_ring_once_and_the_old_one_never() {
    let mut map = Map::acknowledged(ring("ab"));
    let mut views = vec![map.edit(json!({"placement": "Ring"})).run().view()];
    map.edit(ring("cd"));
    for step in [Step::Planned, Step::DataCopied, Step::RoutingSwitched, Step::SourcesReleased] {
        let fresh = map.run_to(step).view();
        let view = View::after(views.last(), fresh.uid(), Placement::Ring, &map.status);
        assert_eq!(view, fresh);
        views.push(view);
    }
    // A name lies in the ring that it is read from.
    let name = |view: usize| views[view].readers(0).unwrap()[0].as_ptr();
    assert_eq!([name(1), name(2), name(3)], [name(0), name(0), name(4)]);
    assert_ne!(name(0), name(4));
}
