//! Files and rows whose times would put old values over new ones.

use crate::site::{BY_ID, Site, assert_says};

#[tokio::test]
async fn a_file_whose_name_contradicts_its_time_is_refused_in_any_order() {
    let files = [("prices 2025-01.csv", 1, "id,price\n1,5"), ("prices 2025-02.csv", 9, "id,price\n1,6")];
    for runs in [&[&[0][..], &[1]][..], &[&[1], &[0]], &[&[0, 1]]] {
        let (site, mut refused) = (Site::new("", BY_ID), Vec::new());
        for run in runs {
            run.iter().map(|at| files[*at]).for_each(|(name, age, rows)| _ = site.put_aged(name, age, rows));
            refused = site.run().await.refused;
        }
        assert_says(&refused[0].reason, "set `as_of`");
        site.set("as_of = '*%Y-%m'", BY_ID).pipeline().rebuild(landfall::Losses::Refuse).await.unwrap();
        assert_eq!(site.loaded("price").await, ["6"], "{runs:?}");
    }
}

#[tokio::test]
async fn such_a_file_loads_if_it_shares_no_key_or_times_are_said_to_be_true() {
    for (source, rows, expected) in
        [("", "id,price\n2,5", &["5", "6"][..]), ("as_of = 'modified'", "id,price\n1,5", &["5"])]
    {
        let site = Site::new(source, BY_ID);
        site.put_aged("20250201.csv", 9, "id,price\n1,6").run().await;
        assert_eq!(site.put("20250101.csv", rows).loaded("price").await, expected);
    }
}

#[tokio::test]
async fn a_version_far_ahead_does_not_freeze_its_key() {
    let site = Site::new("", &format!("{BY_ID}\nlatest_by = 'at'"));
    assert_says(
        &site.put("a.csv", "id,city,at\n1,York,2205-03-01\n2,Bath,2025-03-01").reject().await,
        "ten years ahead",
    );
    assert_eq!(site.put("b.csv", "id,city,at\n1,Hull,2025-04-01").loaded("city").await, ["Bath", "Hull"]);
}

#[tokio::test]
async fn a_file_is_held_against_its_whole_series_also_in_a_rebuild() {
    let site = Site::new("", BY_ID);
    site.put_aged("s 2025-02.csv", 9, "id,v\n1,feb").run().await;
    site.put_aged("s 2025-01.csv", 1, "id,v\n7,jan").loaded("v").await;
    assert_says(&site.put_aged("s 2025-03.csv", 5, "id,v\n7,mar").refusal().await, "newer than s 2025-01.csv");
    let report = site.pipeline().rebuild(landfall::Losses::Refuse).await.unwrap();
    assert_eq!(report.refused[0].file, "s 2025-03.csv");
}

#[tokio::test]
async fn another_folder_is_another_series_and_a_new_column_is_no_harm() {
    let site = Site::new("", BY_ID);
    site.put_aged("north/2025-03.csv", 9, "id,v\n1,5").put_aged("south/2025-01.csv", 8, "id,v\n2,6").run().await;
    assert_eq!(site.put_aged("south/2025-02.csv", 7, "id,v\n2,7").loaded("v").await, ["5", "7"]);
    assert_eq!(site.put_aged("north/2025-01.csv", 6, "id,v,w\n3,8.5,x").loaded("v").await, ["5", "7", "8.5"]);
    site.put_aged("north/2025-02.csv", 5, "id,v,w,z\n1,5,y,y").refusal().await;
}

#[tokio::test]
async fn the_date_can_be_that_of_a_folder() {
    let site = Site::new("", BY_ID);
    site.put_aged("2025/02/prices.csv", 9, "id,price\n1,6").run().await;
    assert_says(&site.put("2025/01/prices.csv", "id,price\n1,5").refusal().await, "newer than 2025/02/prices.csv");
}
