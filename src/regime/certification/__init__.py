"""Whether a policy meets a goal on new inputs. docs/certificate.md has the whole argument."""
