site_name: expfam
site_dir: build/site
theme:
  name: material
  font: false
validation:
  links:
    not_found: info
