//! The page's files, which are part of the program.

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("assets/", $name)))),*]
    };
}

/// Each file's name and text.
const FILES: &[(&str, &str)] = files![
    "address.js",
    "app.js",
    "chart.js",
    "charts.css",
    "controls.js",
    "dom.js",
    "events.js",
    "format.js",
    "icon.svg",
    "index.html",
    "job.js",
    "jobs.js",
    "nodes.js",
    "page.css",
    "queues.js",
    "redraw.js",
    "scale.js",
    "source.js",
    "tables.css",
    "tasks.js",
    "totals.js",
    "viewport.js",
    "widgets.js",
];

/// The content type and the text of the file at a URL's path.
pub fn find(path: &str) -> Option<(&'static str, &'static str)> {
    let wanted = if path == "/" { "index.html" } else { path.strip_prefix('/')? };
    let (name, text) = FILES.iter().find(|(name, _)| *name == wanted)?;
    let content_type = match name.rsplit_once('.')?.1 {
        "css" => "text/css",
        "html" => "text/html; charset=utf-8",
        "js" => "text/javascript",
        "svg" => "image/svg+xml",
        _ => return None,
    };
    Some((content_type, text))
}
