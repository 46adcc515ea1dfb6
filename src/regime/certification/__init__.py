"""Whether a policy meets a goal on new inputs. docs/why/certificate.md has the whole argument."""
