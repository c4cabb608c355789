//! The `rln` crate's circuit behind functions that are not generic. Its prover is compiled in the
//! crate that calls it, so this small one is optimised in debug builds and seldom rebuilt.

use rln::prelude::{
    ArkGroth16Backend, CanonicalDeserialize, CanonicalSerialize, Hasher, PartialProof,
    PoseidonHash, Proof, RLN, RLNBuilder, RLNMerkleProof, RLNPartialWitnessInput, RLNProofValues,
    RLNWitnessInput, Stateless,
};
pub use rln::prelude::{
    DEFAULT_TREE_DEPTH as TREE_DEPTH, Fr, SecretFr, hash_to_field_le as hash_to_field,
};

/// The size of a compressed Groth16 proof.
pub const PROOF_BYTES: usize = 128;

/// The Poseidon hash of one value.
pub fn hash_one(value: Fr) -> Fr {
    Hasher::<PoseidonHash>::hash_single(value)
}

/// The Poseidon hash of two.
pub fn hash_two(left: Fr, right: Fr) -> Fr {
    Hasher::<PoseidonHash>::hash_pair(left, right)
}

/// A field element in little-endian bytes.
pub fn to_bytes(value: &Fr) -> [u8; 32] {
    let mut bytes = [0; 32];
    // The buffer has exactly its size.
    let _ = value.serialize_compressed(bytes.as_mut_slice());
    bytes
}

/// The field element that has exactly these bytes.
pub fn from_bytes(bytes: &[u8; 32]) -> Option<Fr> {
    Fr::deserialize_compressed(bytes.as_slice()).ok()
}

/// A new member's secret.
pub fn random_secret() -> SecretFr {
    SecretFr::rand(&mut rand::rngs::OsRng)
}

/// The nullifier of every proof that `secret` makes with this slot and external nullifier.
pub fn nullifier(secret: &SecretFr, external: Fr, slot: u16) -> Fr {
    hash_one(Hasher::<PoseidonHash>::hash_list(&[**secret, external, slot.into()]))
}

/// What a proof reveals: a point on a line that its slot fixes, and which meets the axis at the
/// member's secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    /// The hash of the message.
    pub x: Fr,
    /// The line's value there.
    pub y: Fr,
    /// The hash of the line's slope.
    pub nullifier: Fr,
}

impl Share {
    /// The secret, if `other` is another point of the same line.
    pub fn reveal(&self, other: &Self) -> Option<SecretFr> {
        let secret = rln::prelude::compute_id_secret((self.x, self.y), (other.x, other.y)).ok()?;
        self.is_by(&secret).then_some(secret)
    }

    /// Whether `secret` made it.
    pub fn is_by(&self, secret: &SecretFr) -> bool {
        self.x != Fr::default() && hash_one((self.y - **secret) / self.x) == self.nullifier
    }
}

/// A member's secret and place in the tree, with the part of a proof that depends only on those.
pub struct Prover {
    secret: SecretFr,
    limit: Fr,
    path: RLNMerkleProof,
    partial: PartialProof,
}

/// The circuit and its keys.
pub struct Circuit(RLN<Stateless, ArkGroth16Backend<PoseidonHash>>);

impl Circuit {
    /// Unpacks the keys that ship with the `rln` crate.
    pub fn load() -> Self {
        Self(RLNBuilder::stateless().build())
    }

    /// Prepares the member at `position`, given its sibling at each level from the leaves up.
    pub fn prover(
        &self,
        secret: SecretFr,
        limit: u16,
        position: usize,
        siblings: Vec<Fr>,
    ) -> Result<Prover, String> {
        let sides = (0..TREE_DEPTH).map(|level| u8::from(position >> level & 1 == 1)).collect();
        let (limit, path) = (Fr::from(limit), RLNMerkleProof::new(siblings, sides));
        let witness = RLNPartialWitnessInput::new()
            .identity_secret(secret.clone())
            .user_message_limit(limit)
            .merkle_proof(path.clone())
            .build()
            .map_err(|error| error.to_string())?;
        let partial = self.0.generate_partial_proof(&witness).map_err(|error| error.to_string())?;
        Ok(Prover { secret, limit, path, partial })
    }

    /// Proves that the message `x` uses one of the member's slots under `external`.
    pub fn prove(
        &self,
        prover: &Prover,
        external: Fr,
        slot: u16,
        x: Fr,
    ) -> Result<([u8; PROOF_BYTES], Share), String> {
        let witness = RLNWitnessInput::new_single()
            .identity_secret(prover.secret.clone())
            .user_message_limit(prover.limit)
            .merkle_proof(prover.path.clone())
            .x(x)
            .external_nullifier(external)
            .message_id(slot.into())
            .build()
            .map_err(|error| error.to_string())?;
        let (proof, values) =
            self.0.finish_proof(&prover.partial, &witness).map_err(|error| error.to_string())?;
        let (y, nullifier) = values.y().zip(values.nullifier()).ok_or("the proof has no share")?;
        let mut bytes = [0; PROOF_BYTES];
        proof.serialize_compressed(bytes.as_mut_slice()).map_err(|error| error.to_string())?;
        Ok((bytes, Share { x, y, nullifier }))
    }

    /// Whether a member of the tree with this `root` made `share` under `external`.
    pub fn verify(&self, proof: &[u8; PROOF_BYTES], share: &Share, root: Fr, external: Fr) -> bool {
        let values = RLNProofValues::new_single()
            .y(share.y)
            .root(root)
            .nullifier(share.nullifier)
            .x(share.x)
            .external_nullifier(external)
            .build();
        Proof::deserialize_compressed(proof.as_slice())
            .is_ok_and(|proof| matches!(self.0.verify(&proof, &values), Ok(true)))
    }
}
