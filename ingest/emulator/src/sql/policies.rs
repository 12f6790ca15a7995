//! Masking policies, row access policies and tags. They are recorded, and never applied to a query.

use std::mem::discriminant;
use std::sync::Arc;

use sqlparser::tokenizer::Token;

use super::command::Command;
use super::create::Draft;
use crate::account::catalog::{Attached, Kind, Name, Object, Space};
use crate::cursor::Cursor;
use crate::sql_error::{Result, SqlError, refuse};
use crate::value::Ty;

const MAX_TAG_CHARS: usize = 256;

impl Command<'_> {
    pub(super) fn create_policy(&mut self, mut draft: Draft) -> Result<()> {
        self.cursor.expect("AS")?;
        let parameter = |cursor: &mut Cursor<'_>| cursor.identifier().and_then(|_| cursor.data_type());
        let parameters = self.cursor.list(parameter)?;
        self.cursor.expect("RETURNS")?;
        let (returns, masks) = (self.cursor.data_type()?, draft.noun == "MASKING POLICY");
        if !is_like(returns, if masks { parameters[0] } else { Ty::Bool }) {
            return Err(SqlError::invalid(format_args!("This {} cannot return {returns}.", draft.noun)));
        }
        self.cursor.expect_token(Token::Arrow)?;
        self.cursor.expr()?;
        self.options(&mut draft)?;
        let kind = if masks { Kind::MaskingPolicy(parameters) } else { Kind::RowAccessPolicy(parameters) };
        self.install_empty(draft, kind)
    }

    /// Runs the ALTER of a table or view if it is about its tags or its row access policy.
    pub(super) fn alter_attached(&mut self, object: &Object) -> Result<bool> {
        let mut attached = object.attached.clone();
        if self.cursor.eat("ADD ROW ACCESS POLICY") {
            let policy = self.applicable("ROW ACCESS POLICY")?;
            self.cursor.expect("ON")?;
            let names = self.cursor.list(Cursor::identifier)?;
            let types = names.iter().map(|name| Ok(object.column(name)?.ty)).collect::<Result<Vec<_>>>()?;
            attach(&mut attached, &policy, &types)?;
            attached.policy_columns = names;
        } else if self.cursor.eat("DROP ROW ACCESS POLICY") {
            let policy = self.applicable("ROW ACCESS POLICY")?;
            if attached.policy.take().as_ref() != Some(&policy.name) {
                let message = format_args!("Policy '{}' is not attached to '{}'.", policy.name, object.name);
                return Err(SqlError::invalid(message));
            }
            attached.policy_columns.clear();
        } else if !self.alter_tags(&mut attached)? {
            return Ok(false);
        }
        self.account.edit(object, |object| object.attached = attached).map(|()| true)
    }

    /// Runs the ALTER of a column if it is about its tags or its masking policy.
    pub(super) fn alter_attached_to_column(&mut self, object: &Object, name: &str) -> Result<bool> {
        let column = object.column(name)?;
        let mut attached = column.attached.clone();
        if self.cursor.eat("SET MASKING POLICY") {
            let policy = self.applicable("MASKING POLICY")?;
            if self.cursor.eat("FORCE") {
                attached.policy = None;
            }
            attach(&mut attached, &policy, &[column.ty])?;
        } else if self.cursor.eat("UNSET MASKING POLICY") {
            if let Some(policy) = attached.policy.take() {
                self.require_apply(&*self.account.find(
                    &self.session.role,
                    Space::MaskingPolicy,
                    &policy,
                )?)?;
            }
        } else if !self.alter_tags(&mut attached)? {
            return Ok(false);
        }
        self.change_column(object, name, |column| column.attached = attached).map(|()| true)
    }

    fn alter_tags(&mut self, attached: &mut Attached) -> Result<bool> {
        let Some(verb) = self.cursor.eat_one_of(&["SET TAG", "UNSET TAG"]) else { return Ok(false) };
        loop {
            let tag = self.applicable("TAG")?;
            attached.tags.retain(|(name, _)| *name != tag.name);
            if verb == "SET TAG" {
                self.cursor.expect_token(Token::Eq)?;
                let value = self.cursor.string()?;
                if value.chars().count() > MAX_TAG_CHARS {
                    return Err(SqlError::invalid("The value of a tag is longer than 256 characters."));
                }
                attached.tags.push((tag.name.clone(), value));
            }
            if !self.cursor.eat_token(Token::Comma) {
                attached.tags.sort();
                return Ok(true);
            }
        }
    }

    fn applicable(&mut self, noun: &str) -> Result<Arc<Object>> {
        let object = self.existing(noun)?;
        self.require_apply(&object).map(|()| object)
    }

    fn require_apply(&self, object: &Object) -> Result<()> {
        if self.account.applies_any(&self.session.role, object.noun()) {
            Ok(())
        } else {
            self.require("APPLY", object)
        }
    }

    /// Fails for a policy or tag that is in use, which cannot be dropped or replaced.
    pub(super) fn require_detached(&self, object: &Object) -> Result<()> {
        let space = object.space();
        if !object.is_attachable() {
            return Ok(());
        }
        let is_policy = |attached: &Attached| attached.policy.as_ref() == Some(&object.name);
        let in_use = self.account.catalog.within(Space::Relation, &Name::default()).any(|relation| {
            let mut columns = relation.columns().unwrap_or(&[]).iter().map(|column| &column.attached);
            match space {
                Space::MaskingPolicy => columns.any(is_policy),
                Space::RowAccessPolicy => is_policy(&relation.attached),
                _ => {
                    columns.chain([&relation.attached]).flat_map(|a| &a.tags).any(|tag| tag.0 == object.name)
                }
            }
        });
        refuse(in_use && space == Space::Tag, "dropping or replacing a tag that is set")?;
        if in_use {
            let message =
                format_args!("Policy '{}' is attached, so it cannot be dropped or replaced.", object.name);
            return Err(SqlError::compilation("003531", "23001", message));
        }
        Ok(())
    }
}

fn attach(attached: &mut Attached, policy: &Object, types: &[Ty]) -> Result<()> {
    let (Kind::MaskingPolicy(parameters) | Kind::RowAccessPolicy(parameters)) = &policy.kind else {
        return Err(policy.is_not("POLICY"));
    };
    if parameters.len() != types.len() || !parameters.iter().zip(types).all(|(a, b)| is_like(*a, *b)) {
        return Err(SqlError::invalid(format_args!(
            "The columns do not fit the signature of '{}'.",
            policy.name
        )));
    }
    if attached.policy.replace(policy.name.clone()).is_some() {
        return Err(SqlError::invalid(format_args!("A {} is already attached there.", policy.noun())));
    }
    Ok(())
}

/// A signature does not fix lengths and precisions.
fn is_like(a: Ty, b: Ty) -> bool {
    discriminant(&a) == discriminant(&b)
}
